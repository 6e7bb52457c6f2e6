"""GEPA and SkillOpt from PyPI, with their default settings. Each returns its best prompt after each count of calls."""

import contextlib
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.server import request_text, serve

WORDS = {"pass": "yes", "fail": "no"}
IN_FLIGHT = 24
SKILLOPT_ROLES = ["analyst_error", "analyst_success", "ranking", "slow_update", "meta_skill"]
SKILLOPT_ROLES += ["merge_failure", "merge_success", "merge_final"]


def judge_all(world, instructions, cases, latency):
    texts = [world.render(instructions, case) for case in cases]
    if not latency:
        return world.judge(texts)
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        return list(pool.map(lambda text: time.sleep(latency) or world.judge([text])[0], texts))


def gepa(world, seed, folder, budget, latency=0):
    import gepa
    from gepa.adapters.default_adapter.default_adapter import DefaultAdapter

    class Adapter(DefaultAdapter):
        def evaluate(self, batch, candidate, capture_traces=False):
            replies = iter(judge_all(world, candidate["prompt"], [row["case"] for row in batch], latency))
            self.model = lambda _: next(replies)
            return super().evaluate(batch, candidate, capture_traces)

    def reflect(request):
        time.sleep(latency)
        prompt = request.split("```")[1].strip()
        errors = "".join(part for part in request.split("# Example")[1:] if "response is incorrect" in part)
        for idea in world.ideas(request, prompt, errors, most=3 if "Ticket" in errors else 1):
            prompt = prompt.replace(idea.text, "") if idea.delete else f"{prompt}\n{idea.text}"
        return world.meter.proposed(request, f"```\n{prompt}\n```")

    train, validation = (
        [
            {
                "input": world.tail.format(**c),
                "answer": WORDS[c["label"]],
                "additional_context": {},
                "case": c,
            }
            for c in part
        ]
        for part in (world.train, world.validation)
    )
    result = gepa.optimize(
        {"prompt": world.instructions},
        train,
        validation,
        adapter=Adapter(model=lambda _: ""),
        reflection_lm=reflect,
        max_metric_calls=budget,
        seed=seed,
    )
    history, best = [], -1
    for calls, score, found in zip(
        result.discovery_eval_counts, result.val_aggregate_scores, result.candidates, strict=True
    ):
        if score > best:
            history, best = [*history, (calls + len(validation), found["prompt"])], score
    return history


def _skillopt_reply(world, role, user):
    skill = user.partition("Skill\n")[2].partition("\n\n## ")[0]
    if role == "analyst_error":
        ideas = world.ideas(user, skill, user.partition("## Failed Trajectories")[2], most=4)
        edits = [
            {"op": "delete", "target": i.text} if i.delete else {"op": "append", "content": i.text}
            for i in ideas
        ]
        return {"patch": {"edits": edits}}
    if role.startswith("merge"):
        patches = json.JSONDecoder().raw_decode(user[user.index("[\n") :])[0]
        edits = [edit for patch in patches for edit in patch["edits"]]
        return {"edits": list({edit.get("content") or edit["target"]: edit for edit in edits}.values())}
    if role == "ranking":
        return {"selected_indices": list(range(int(re.search(r"budget=(\d+)", user)[1])))}
    if role == "slow_update":
        lasting = re.split(r"\n### ", user.partition("### Persistent")[2])[0]
        ideas = [idea for idea in world.ideas(user, user, lasting, most=1) if not idea.delete]
        return {"slow_update_content": ideas[0].text if ideas else ""}
    return {"patch": {"edits": []}, "meta_skill_content": "Prefer general rules."}


def _skillopt_adapter(world, latency, before_rollout):
    from skillopt.datasets.base import SplitDataLoader
    from skillopt.envs.base import EnvAdapter

    loader = SplitDataLoader()
    loader._splits = {"train": world.train, "val": world.validation, "test": []}

    class Adapter(EnvAdapter):
        analyst_workers, failure_only, minibatch_size, edit_budget = IN_FLIGHT, False, 8, 4

        def get_dataloader(self):
            return loader

        def build_env_from_batch(self, batch, **_):
            return list(batch.payload)

        def build_train_env(self, batch_size, seed, **_):
            return loader.build_train_batch(batch_size, seed).payload

        def build_eval_env(self, env_num, split, seed, **_):
            return loader.get_split_items(split)

        def get_task_types(self):
            return ["judge"]

        def rollout(self, cases, skill, out_dir, **_):
            before_rollout()
            results = []
            for case, reply in zip(cases, judge_all(world, skill, cases, latency), strict=True):
                right, text = reply == WORDS[case["label"]], world.tail.format(**case)
                if len(cases) != len(world.validation):
                    path = Path(out_dir, "predictions", case["id"], "conversation.json")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(json.dumps([{"role": "user", "content": text}, {"content": reply}]))
                fault = "" if right else f"expected {WORDS[case['label']]}"
                results.append(
                    {"id": case["id"], "hard": int(right), "soft": float(right), "fail_reason": fault}
                )
            return results

    return Adapter()


def skillopt(world, seed, folder, budget, latency=0):
    """It has no budget of its own: it runs four epochs, or is cut off before the rollout that follows `budget`."""
    import skillopt.prompts
    from skillopt.engine.trainer import ReflACTTrainer

    # The wheel lacks its prompt files. A scripted proposer needs only to know which one is meant.
    skillopt.prompts._PROMPTS_DIR = str(folder)
    for role in SKILLOPT_ROLES:
        Path(folder, f"{role}.md").write_text(role)
    Path(folder, "start.md").write_text(world.instructions)
    history, best = [], Path(folder, "out", "best_skill.md")

    def note_best():
        if best.exists() and (not history or history[-1][1] != best.read_text()):
            history.append((len(world.meter.judge_times), best.read_text()))

    def before_rollout():
        note_best()
        if len(world.meter.judge_times) >= budget:
            raise SystemExit  # it catches every Exception

    def propose(body):
        time.sleep(latency)
        role, user = (message["content"] for message in body["messages"])
        return world.meter.proposed(
            request_text(body["messages"]), json.dumps(_skillopt_reply(world, role, user))
        )

    with serve(propose) as url, contextlib.suppress(SystemExit):
        config = {"num_epochs": 4, "batch_size": 40, "accumulation": 1, "merge_batch_size": 8, "seed": seed}
        config |= {
            "edit_budget": 4,
            "min_edit_budget": 2,
            "lr_scheduler": "cosine",
            "analyst_workers": IN_FLIGHT,
        }
        config |= {
            "use_slow_update": True,
            "slow_update_samples": 20,
            "use_meta_skill": True,
            "eval_test": False,
        }
        config |= {
            "sel_env_num": 0,
            "test_env_num": 0,
            "out_root": str(best.parent),
            "skill_init": f"{folder}/start.md",
        }
        for side in ("optimizer", "target"):
            config |= {f"{side}_model": "scripted", f"{side}_backend": "openai_chat"}
        config |= {
            "azure_openai_endpoint": url,
            "azure_openai_auth_mode": "openai_compatible",
            "azure_openai_api_key": "none",
        }
        ReflACTTrainer(config, _skillopt_adapter(world, latency, before_rollout)).train()
    note_best()
    return history
