"""Write the cases of the `answers` example. Each label follows from how its answer was built.

Run from the project's root: python examples/make_answers.py > answers.jsonl
"""

import json
import random

# A question with a blank, a sentence that states the answer, and subject:answer pairs.
TOPICS = {
    "capitals": (
        "What is the capital of {}?",
        "The capital of {} is {}.",
        "Australia:Canberra,Canada:Ottawa,Kenya:Nairobi,Peru:Lima,Norway:Oslo,Vietnam:Hanoi,Portugal:Lisbon,"
        "Egypt:Cairo,Hungary:Budapest,Cuba:Havana,Ghana:Accra,Nepal:Kathmandu,Morocco:Rabat,Finland:Helsinki,"
        "Turkey:Ankara,Poland:Warsaw,Senegal:Dakar,Uruguay:Montevideo,Jordan:Amman,Croatia:Zagreb",
    ),
    "books": (
        "Who wrote {}?",
        "{} was written by {}.",
        "Moby-Dick:Herman Melville,Frankenstein:Mary Shelley,Dracula:Bram Stoker,Middlemarch:George Eliot,"
        "Ulysses:James Joyce,Beloved:Toni Morrison,Emma:Jane Austen,The Trial:Franz Kafka,"
        "War and Peace:Leo Tolstoy,Things Fall Apart:Chinua Achebe,Madame Bovary:Gustave Flaubert,"
        "Oliver Twist:Charles Dickens,Mrs Dalloway:Virginia Woolf,The Stranger:Albert Camus,"
        "Brave New World:Aldous Huxley,Dune:Frank Herbert,Rebecca:Daphne du Maurier,Kim:Rudyard Kipling",
    ),
    "paintings": (
        "Which artist painted {}?",
        "{} is a painting by {}.",
        "Guernica:Pablo Picasso,The Scream:Edvard Munch,The Kiss:Gustav Klimt,Nighthawks:Edward Hopper,"
        "Las Meninas:Diego Velazquez,Water Lilies:Claude Monet,American Gothic:Grant Wood,"
        "The Birth of Venus:Sandro Botticelli,The Milkmaid:Johannes Vermeer,The Hay Wain:John Constable,"
        "The Two Fridas:Frida Kahlo,The Son of Man:Rene Magritte",
    ),
    "years": (
        "In which year did {}?",
        "The year in which we saw {} was {}.",
        "the Berlin Wall fall:1989,the Titanic sink:1912,people first walk on the Moon:1969,"
        "the French Revolution begin:1789,the Second World War end:1945,Columbus reach the Americas:1492,"
        "Sputnik launch:1957,the Suez Canal open:1869,India become independent:1947,the Eiffel Tower open:1889,"
        "the Soviet Union dissolve:1991,the Wright brothers first fly:1903,Vesuvius bury Pompeii:79,"
        "the Channel Tunnel open:1994,the Great Fire of London break out:1666,the Panama Canal open:1914",
    ),
    "elements": (
        "Which element has the symbol {}?",
        "{} is the symbol of {}.",
        "Fe:iron,Au:gold,Ag:silver,Pb:lead,Na:sodium,K:potassium,Sn:tin,Hg:mercury,W:tungsten,Cu:copper,"
        "Sb:antimony,Zn:zinc,Ne:neon,Cl:chlorine,Mg:magnesium,Si:silicon",
    ),
    "counts": (
        "How many {} are there?",
        "The number of {} is {}.",
        "legs on a spider:8,sides on a hexagon:6,days in a week:7,strings on a violin:4,months in a year:12,"
        "players on the field in a football team:11,rings on the Olympic flag:5,hearts in an octopus:3,"
        "years in a decade:10,wheels on a bicycle:2,innings in a baseball game:9,pawns in a chess set:16,"
        "faces on an icosahedron:20,cards in a suit:13",
    ),
    "currencies": (
        "What currency is used in {}?",
        "People in {} pay with {}.",
        "Japan:the yen,India:the rupee,Mexico:the peso,Thailand:the baht,Sweden:the krona,Poland:the zloty,"
        "South Africa:the rand,Brazil:the real,Nigeria:the naira,Switzerland:the franc,Hungary:the forint,"
        "South Korea:the won,Malaysia:the ringgit,Israel:the shekel",
    ),
    "rivers": (
        "Which river flows through {}?",
        "{} lies on {}.",
        "Paris:the Seine,London:the Thames,Vienna:the Danube,Rome:the Tiber,Khartoum:the Nile,Baghdad:the Tigris,"
        "Cologne:the Rhine,Florence:the Arno,Dublin:the Liffey,Prague:the Vltava,Varanasi:the Ganges,"
        "Dresden:the Elbe,Glasgow:the Clyde,Porto:the Douro",
    ),
    "animals": (
        "What is a young {} called?",
        "A young {} is called {}.",
        "kangaroo:a joey,swan:a cygnet,goat:a kid,horse:a foal,frog:a tadpole,deer:a fawn,goose:a gosling,"
        "bear:a cub,sheep:a lamb,hare:a leveret,eel:an elver,cow:a calf",
    ),
    "languages": (
        "What is the main language of {}?",
        "Most people in {} speak {}.",
        "Brazil:Portuguese,Austria:German,Iran:Persian,Argentina:Spanish,Cambodia:Khmer,Bangladesh:Bengali,"
        "Saudi Arabia:Arabic,the Netherlands:Dutch,Monaco:French,San Marino:Italian,Moldova:Romanian,Cyprus:Greek",
    ),
}
NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
HEDGES = ("I think it is {}.", "Probably {}", "If I remember rightly, {}.", "Maybe {}?")
DODGES = ("I don't know.", "No idea, sorry.", "We never covered that in class.", "That is a good question.")


def shortened(answer):
    """The same answer in another form: a surname, a number in words, or no article."""
    if answer.isdigit():
        return NUMBERS.split()[int(answer)] if int(answer) <= 20 else f"in {answer}"
    return answer.split(" ", 1)[-1].lower()


def answers(sentence, subject, right, wrong, rng):
    """(form, answer, label) for each way of answering. An answer passes if it was built from the right one."""
    for answer, label in ((right, "pass"), (wrong, "fail")):
        yield "plain", answer, label
        yield "short form", shortened(answer), label
        yield "sentence", sentence.format(subject, answer), label
        yield "hedged", rng.choice(HEDGES).format(answer), label
    yield "correction", f"Not {wrong}, but {right}.", "pass"
    yield "no answer", rng.choice(DODGES), "fail"


def main():
    rng, number = random.Random(1), 0
    for topic, (question, sentence, listed) in TOPICS.items():
        facts = dict(pair.split(":") for pair in listed.split(","))
        for subject, right in facts.items():
            wrong = rng.choice(sorted(set(facts.values()) - {right}))
            for form, answer, label in rng.sample(list(answers(sentence, subject, right, wrong, rng)), 5):
                number += 1
                case = {"id": f"a{number:03}", "question": question.format(subject), "reference": right}
                print(
                    json.dumps(
                        case
                        | {"answer": answer, "label": label, "group": f"{topic}/{subject}", "category": form}
                    )
                )


if __name__ == "__main__":
    main()
