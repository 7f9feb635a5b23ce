"""Interpreting one value as consent, an opt-out or a deletion, independently of its column."""

import re
from enum import Enum, auto

from topeka.regression.columns import normalise_category


class Meaning(Enum):
    """What a single value says about consent."""

    EMPTY = auto()
    TRUE = auto()
    FALSE = auto()
    # These have one meaning under any header.
    SUBSCRIBED = auto()
    OPT_OUT = auto()  # or a death
    DELETION = auto()
    # These are about consent only under a header that is.
    GRANTED = auto()
    WITHDRAWN = auto()
    NOT_GRANTED = auto()
    DATE = auto()
    OTHER = auto()


AFFIRMATIVE = frozenset({Meaning.TRUE, Meaning.SUBSCRIBED, Meaning.GRANTED})
NEGATIVE = frozenset({Meaning.FALSE, Meaning.WITHDRAWN})
NULL_TEXTS = frozenset({"", "null", "none", "nan", "na", "nat", "\\n"})  # as programs write it

_CHANNEL = "(?:all|from|of|to|me|us|e?mails?|mailings?|marketing|newsletters?|lists?|sms)"
DO_NOT_CONTACT = (
    "do(?:no|n)t(?:allow|bulk|call|contact|disturb|e?mail|fax|market|phone|post|sell|send|share"
    "|sms|solicit|target|text|track|trade)"
)
_OPT_OUT = (
    rf"(?:{_CHANNEL}|status|customer|contact|user|globally)*"
    rf"(?:unsub(?:bed|scribed?)?|opt(?:ed)?out|{DO_NOT_CONTACT}|dnc|suppressed|bl[ao]cklisted|abgemeldet"
    rf"|no(?:contact|marketing)|consent(?:withdrawn|revoked)|deceased|died|passedaway|verstorben"
    r"|spam(?:complaint|report(?:ed)?)|(?:marked|reported)(?:as)?spam)"
    rf"{_CHANNEL}*"
)
# These match a value without the spaces and punctuation between its words.
_PATTERNS = {
    Meaning.EMPTY: r"\[(?:\"\")?\]|\{\}|0000000{2,8}",  # an empty list, or MySQL's zero date
    Meaning.TRUE: "yes(?:,? ?please)?|y|true|t|1|on|checked|[✓✔]|ja|oui|s[ií]|wahr|vrai|verdadero",
    Meaning.FALSE: (
        "no(?:,? ?thanks?(?:you)?)?|n|false|f|0+|off|unchecked|[✗✘]|nein|non|falsch|faux|falso"
    ),
    Meaning.SUBSCRIBED: "(?:re)?subscribed?|(?:double|single|confirmed)?opt(?:ed)?in",
    Meaning.OPT_OUT: _OPT_OUT,
    Meaning.DELETION: "(?:soft|status)?deleted|erased|anonymi[sz]ed|gelöscht",
    Meaning.GRANTED: (
        "accepted|agreed|allow(?:ed)?|confirmed|consented|explicit|express|given|granted|permitted"
        "|send|ok|enabled"
    ),
    Meaning.WITHDRAWN: (
        "declined|denied|disabled|objected|refused|rejected|revoked|withdrawn|noe?mail(?:s|ings?)?"
    ),
    Meaning.NOT_GRANTED: (
        "(?:not|non|never)subscribed|noconsent|pending.*|unconfirmed|cleaned|bounced|transactional"
        "|archived|invalid|redacted"
    ),
}
_COMPILED_PATTERNS = {meaning: re.compile(pattern) for meaning, pattern in _PATTERNS.items()}
# Every OPT_OUT and DELETION contains a match of this, which Arrow can search for in bulk.
EXCLUSION_STEMS = (
    r"(?i)un.?sub|opt.{0,5}out|do.{0,3}n.?t|dnc|suppress|bl[ao]ck.?list|abgemeldet|consent|deceas"
    r"|no.{0,3}(contact|marketing)|died|passed|verstorben|spam|deleted|erased|anonymi|gelöscht"
)
# An opt-out with a short remark after it, as in `Deceased 2024` or `Unsubscribed by admin`.
_QUALIFIED_OPT_OUT = re.compile(
    r"(?i)(unsubscribed|opted[ _-]?out|deceased|do[ _]?not[ _]?(?:contact|e?mail|market))"
    r"[\s:(]+(?!before|after|between|during|spouse|husband|wife|partner)[^,;|\n]{1,30}"
)
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+|^\d{8,}$")
# MySQL's BIT(1), as its drivers and its exports write it.
_BIT = re.compile(r"(?:b'(?:\\x0)?|0x0?|\\(?:x0|u000)?)([01])'?")
_RAW_BITS = str.maketrans("\0\1", "01")


def interpret_value(text: str) -> Meaning:
    """Return the meaning of `text`. A list of tags is an opt-out or a deletion if any tag is."""
    meaning = _interpret_item(text)
    if meaning in (Meaning.DATE, Meaning.OTHER):
        meanings = set(map(_interpret_item, split_items(text)))
        for item_meaning in (Meaning.OPT_OUT, Meaning.DELETION):
            if item_meaning in meanings:
                return item_meaning
    return meaning


def split_items(text: str) -> list[str]:
    """Split `text` into its list items, and drop any remark that follows an opt-out."""
    items = (item.strip(" \t\r[]{}\"'.!") for item in re.split(r"[,;|\n]", text))
    return [match[1] if (match := _QUALIFIED_OPT_OUT.fullmatch(item)) else item for item in items]


def _interpret_item(text: str) -> Meaning:
    key = normalise_category(text)
    if key in NULL_TEXTS:
        return Meaning.EMPTY
    key = bit_match[1] if (bit_match := _BIT.fullmatch(key)) else key.translate(_RAW_BITS)
    # Only separators between words are dropped: "yes?" and "-1" are not "yes" and "1".
    joined_words = re.sub(r"(?<=\w)[ _:'-]+(?=\w)", "", key)
    for meaning, pattern in _COMPILED_PATTERNS.items():
        if pattern.fullmatch(joined_words):
            return meaning
    return Meaning.DATE if _DATE.search(key) else Meaning.OTHER
