"""Inferring from a column's name whether it can be an id, a target or a feature."""

import re

from topeka.classification.headers import split_header
from topeka.sources.columns.selection import split_words


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each list is matched against the words of a name, and against the name written as one word.
TARGET_LEAKAGE_WORDS = _parse_word_set("""
    income incomes salary salaries wage wages earnings earned earner pay paycheck payroll
    compensation remuneration bonus tax taxes poverty gehalt einkommen salaire revenu salario
    wagp pernp pincp semp intp oip pap retp ssip ssp povpip hincp fincp grpip ocpip
    incwage inctot incearn ftotinc hhincome earnweek hourwage pearnval ptotval wsalval
""")
SENSITIVE_WORDS = _parse_word_set("""
    sex gender female male woman pregnant sexuality lgbt geschlecht sexe sexo 性別 性别
    race racial ethnic ethnicity hispanic latino ancestry nationality citizenship birthplace
    nativecountry countryofbirth religion religious faith disability disabilities disabled handicap
    fer paoc hisp hispan rac1p rac2p rac3p racaian racasn racblk racnh racnhpi racnum racpi racsor
    racwht anc anc1p anc2p cit citwp nativity nop pobp waob yoep
    dis ddrs dear deye dout dphy drat dratx drem dvet lanp lanx
    relp relshipp sfr migsp hins hicov privcov pubcov himrks medicaid medicare
""")
# These are too common as parts of other names.
SENSITIVE_FULL_NAMES = _parse_word_set("black white asian eng decade")
# Variables for sex, race, ethnicity and origin. Each is matched against a whole name in lower
# case, without punctuation, and may be followed by digits such as a wave's year.
_SENSITIVE_VARIABLES = {
    "NHANES": r"riagendr|ridreth|dmdhrgnd|dmdborn|dmdcitzn|dmdhrb(or|r)n?|ridexprg",
    "NHIS": r"(sex|hisp|hispallp|hisdetp|raceallp|orient|natusborn|citznstp)[ac]|racerpi|racreci"
    r"|mracrpi|mracbpi|hiscodi|hispani|origini|racea|racenew|hispeth|hispyn",
    "BRFSS": r"x?(sexvar|birthsex|cellsex|landsex|colgsex|imprace|[mpco]race|raceg|racegr|raceprv"
    r"|hispanc|chispnc|trnsgndr|somale|sofemale)",
    "GSS": r"racecen|raceacs|racerank|hhrace|sexbirth|sexnow|sexornt|relig|eth",
    "CPS": r"pesex|p[tre]dtrace|p[re]race|prdthsp|pehspnon|prcitshp|pe[mf]?na?tvty|asex|arace|bpl",
    "NLSY": r"r0536300|r1482600|r0538600|r0538700|r0214700|r0214800",
    "SIPP": r"esex|[et]race|eorigin|[et]hispan|ebornus|ecitizen",
    "SCF": r"hhsex|racecl|x8021|x6809|x6810|x7004",
    "PSID": r"er32000",
    "ESS": r"gndr|blgetmg|feethngr|anctry|brncntr|cntbrth[a-d]?|ctzcntr|rlgdnm|rlgblg"
    r"|dscr(rce|etn|gnd|sex)",
    "IPUMS": r"raced|racamind|racpacis|racother|hispand|bpld",
}
_SENSITIVE_VARIABLE = rf"({'|'.join(_SENSITIVE_VARIABLES.values())})\d*"
CODE_WORDS = _parse_word_set("""
    zip zipcode postcode postal plz code id type category cat class status segment group state
    region county country city district fips occupation occ job industry sector naics soc marital
    st puma cow schl schg edu jwtr jwtrns fod1p fod2p indp naicsp occp socp jwap jwdp
    migpuma migsp powpuma powsp vps statefip occ2010 ind
""")
QUANTITY_WORDS = _parse_word_set("""
    age hours hrs years year months weeks days minutes num count children kids size amount tenure
    experience population density distance score rate value price spend total
    agep wkhp wkwn jwmnp jwrip noc npf
""")
# These mark a count when they are a name's first word.
_COUNT_PREFIXES = _parse_word_set("years yrs months weeks days hours number num")
ID_WORDS = _parse_word_set("""
    id uuid guid key serial serialno sporder ssn unnamed cpsid cpsidp cpsidv pernum hhid caseid
""")
REMARK_WORDS = _parse_word_set(
    "note notes comment comments remark remarks feedback context message bio"
)
CONTACT_WORDS = _parse_word_set(
    "firstname lastname fullname givenname familyname surname address street"
)
DATE_WORDS = _parse_word_set("date dt dob birthdate birthday born joined created hired since")
YEAR_PATTERN = r"(?:18|19|20)\d\d(?:\.0)?"  # matches a value, not a name

_AGE = (
    r"(customer|consumer|person|client|current)?age((in)?(years|yrs))?c?"
    r"|age(band|group|range|bracket|category)|whatisyourage|howoldareyou"
    r"|agep|alter|edad|idade|leeftijd|年齡|年龄|年齢"
)
_BIRTH_YEAR = r"year(of)?birth|birthyear|birthyr|yob|yearborn"
_BIRTH_DATE = (
    r"(customer|consumer|person|client|contact)?(date(of)?birth|birth(date|day|dt)|dob|born(on)?)c?"
    r"|geburtsdatum|datedenaissance|fechadenacimiento"
)
_SURVEY_DATE = r"(survey|interview|response|submi\w+|pay)(date|at|on)|date|timestamp"
_SURVEY_YEAR = (
    r"(survey|sample|census|data|interview|response|report(ing)?|reference|calendar|fiscal|tax"
    r"|work|pay|salary|income)?(year|yr)|fy"
)
_PERSONAL_NAME = (
    r"((customer|consumer|client|contact|person|user|employee|staff|member|respondent|nick|middle"
    r"|display|preferred|maiden|spouse|owner|manager|supervisor|rep)s?)?name"
    r"|(account|contact|lead|record)?owner|(created|modified|referred)by|reportsto"
)
_UPDATED = (
    r"(date|time)?(last)?(modified|updated?|changed)(at|on|date|time|datetime|timestamp)?"
    r"|systemmodstamp|timestamp"
)
_WEIGHT = (
    r"(survey|sample|sampling|person|household|final|p)?weight"
    r"|\w*(wgtp?|wt)|asecwth|h?wt(finl|supp|ss\w*)"
)
_REPLICATE_WEIGHT = r"(p?wgtp|repwtp?|rep(licate)?weight)\d+"


def contains_keyword(name: str, keywords: frozenset[str]) -> bool:
    """Return whether a word of `name`, or a run of its words concatenated, is in `keywords`."""
    parts = split_header(name)
    spans = ((start, end) for end in range(len(parts) + 1) for start in range(end))
    return any("".join(parts[start:end]) in keywords for start, end in spans)


def _matches_pattern(pattern: str, name: str) -> bool:
    """Return whether `pattern` matches all of `name`, in lower case and without separators."""
    return re.fullmatch(pattern, "".join(split_header(name))) is not None


def is_age_header(name: str) -> bool:
    return _matches_pattern(_AGE, name)


def is_birth_year_header(name: str) -> bool:
    return _matches_pattern(_BIRTH_YEAR, name)


def is_birth_date_header(name: str) -> bool:
    return _matches_pattern(_BIRTH_DATE, name)


def is_survey_year_header(name: str) -> bool:
    return _matches_pattern(_SURVEY_YEAR, name)


def is_survey_date_header(name: str) -> bool:
    return _matches_pattern(_SURVEY_DATE, name)


def is_update_time_header(name: str) -> bool:
    return _matches_pattern(_UPDATED, name)


def is_weight_header(name: str) -> bool:
    return _matches_pattern(_WEIGHT, name)


def is_replicate_weight_header(name: str) -> bool:
    return _matches_pattern(_REPLICATE_WEIGHT, name)


def is_sensitive_header(name: str) -> bool:
    """Return whether `name` suggests a protected attribute, such as sex, race or religion."""
    joined_words = "".join(split_words(name))
    is_variable = re.fullmatch(_SENSITIVE_VARIABLE, joined_words) is not None
    return (
        contains_keyword(name, SENSITIVE_WORDS)
        or joined_words in SENSITIVE_FULL_NAMES
        or is_variable
    )


def is_personal_name_header(name: str) -> bool:
    """Return whether `name` is the header of a column of people's names."""
    return _matches_pattern(_PERSONAL_NAME, name)


def is_code_header(name: str) -> bool:
    """Return whether the header `name` suggests categorical codes rather than quantities.

    This is true of `state` and `age group`, and false of `years with this type of job`.
    """
    words = split_words(name)
    if _COUNT_PREFIXES.intersection(words[:1]):
        return False
    ends_as_code = bool(CODE_WORDS.intersection(words[-1:])) and "in" not in words
    return ends_as_code or (
        contains_keyword(name, CODE_WORDS) and not contains_keyword(name, QUANTITY_WORDS)
    )
