"""Comparisons with GEPA and SkillOpt. The product knows nothing of them."""
