"""What a column's name says of whole numbers in it."""

import re

_UNITS_OF_STUDY = "subject|patient|participant|person|user|customer|client|student|animal|respondent|employee"
_NUMBERED = f"{_UNITS_OF_STUDY}|household|account|order|invoice|serial|record|case|sample|policy|ticket|phone"
_ROW_LABEL = re.compile(r"(?i:index|idx|row|row[ _.]?(?:no|num|number|names)|no\.|#)|No")
_IDENTIFIER = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uid|uuid|pid)|.*(?:编号|序号)|id_.*"
    rf"|(?:{_NUMBERED})[\W_]*(?:#|id|no\.?|nr\.?|nbr|num|number|code|key))|.*[a-z]I[dD]"
)
_UNIT_OF_STUDY = re.compile(rf"(?i){_UNITS_OF_STUDY}")
_GROUP = re.compile(rf"(?i)(?!.*(?:per|of)[\W_])(?:.*[\W_])?(?:{_UNITS_OF_STUDY})")
_TIME = re.compile(r"(?i)t|(?:.*[\W_])?(?:time|hour|day|week|month|quarter|year|period|age)s?(?:[\W_].*)?")
_CODE = re.compile(
    r"(?i:(?:.*[\W_])?(?:zip[\W_]?(?:code|5)?|post(?:al)?[\W_]?code|plz|postleitzahl|fips|pin[\W_]?code|code[\W_]postal)"
    r"|.*(?:邮编|邮政编码)|(?!.*of[\W_]).+[\W_]code)|.*[a-z](?:Code|Zip)"
)


def is_id_name(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name) or _ROW_LABEL.fullmatch(name))


def names_a_unit_of_study(name: str) -> bool:
    """A number under `patient` says which patient. Text under `subject` may well be a school subject."""
    return _UNIT_OF_STUDY.fullmatch(name) is not None


def may_name_groups(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name) or _GROUP.fullmatch(name))


def is_time_name(name: str) -> bool:
    """A count of months is a measurement, though each row has its own."""
    return _TIME.fullmatch(name) is not None


def is_code_name(name: str) -> bool:
    """Postcodes and the like, which are levels."""
    return _CODE.fullmatch(name) is not None and not is_id_name(name)
