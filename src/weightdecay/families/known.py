"""Every family, by its name."""

from weightdecay.families.family import Family
from weightdecay.families.gaussian import GAUSSIAN

FAMILIES: dict[str, Family] = {family.name: family for family in (GAUSSIAN,)}
