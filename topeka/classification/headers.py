"""Inferring from a header whether its column is about contacts, consent or age. The classifier
combines this with the values.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from topeka.classification.vocabulary import DO_NOT_CONTACT
from topeka.config.headers import normalize_header
from topeka.sources.columns.selection import split_words


class Topic(Enum):
    """What a true value in the column would mean, judging by its header."""

    OPT_OUT = auto()
    DELETION = auto()
    CONSENT = auto()
    OTHER_CHANNEL = auto()  # consent to text messages, calls or post
    UNRELATED = auto()  # such as consent to cookies: no value in it is about advertising
    UNKNOWN = auto()


# These match a header without its spaces and punctuation.
_OPT_OUT = re.compile(
    r"(?<!ad)opt(?:ed)?out|unsub(?!sidi|stan|mit)|^dnc|dnc(?:flag|list)?$|suppress|bl[ao]cklist"
    r"|do(?:not|nt(?=call|contact|e?mail|sell|send|share))"
    r"(?!archive|bill|change|charge|delete|edit|invoice|merge|modify|renew|ship|sync|tax|update)"
    r"|marketingsuspended|^no(?:e?mail|call|contact|marketing|newsletter|sms)s?(?:flag)?$"
    r"|noconsent|consent(?:withdr|revo|refus)|withdr[ae]wn?consent|spamcomplain|markedasspam"
    r"|abgemeldet|werbesperre|deceased|verstorben|^(?:is)?dead$|dateofdeath|deathdate"
)
_DELETION = re.compile(r"(?<!un)deleted|deletionflag|^(?:is)?(?:archived|erased|anonymi[sz]ed)$")
_CONSENT = re.compile(
    "consent|(?<!ad)opt(?:ed)?in(?!g)|subscribed|permission|(?:mail|contact|market)able"
    "|(?:accepts?|allows?|can|may|okto|send|receives?)(?:sms|bulk)?(?:marketing|e?mail|contact)"
    "|marketing(?:ok|allowed|status)|(?:e?mail|sms)marketing|(?:contact|e?mail)ok|einwilligung"
)
# A header is also about consent if it has one of these subjects, and no word but the qualifiers.
_CONSENT_SUBJECT = re.compile(
    "e?mails?(?:list)?|mailings?(?:list)?|newsletters?|gdpr|marketing|promotion(?:s|al)|offers"
    "|advertising|communications?|pref(?:erence)?s?"
)
_CONSENT_QUALIFIER = re.compile(
    "ok|is|on|to|for|e|y|n|yn|c|flag|lists?|person|contact|customer|wants?|agreed?s?|approved"
    "|allowed|accepted|signup|sign|up|subscri.*|updates|special|receives?|status|from|of|in"
)
# Such a word reverses a header about consent.
_NEGATION = re.compile(
    "no|non|not|never|cannot|un(?:contact|market|e?mail)able|forgotten|erasure|request(?:ed)?"
    "|(?:exclu|remov|cancel|block|stop|object|restrict|declin|refus|reject|revok|disabl).*"
    "|denied|prohibited|forbidden|paused|suspended|expired|without"
)
# A consent header is unambiguous if each of its words is made of these.
_CONSENT_WORD = re.compile(
    "(?:consent(?:ed|s)?|opt(?:ed)?|permissions?|subscri(?:bed?|ber|ption)|accept(?:s|ed)?|can|may"
    "|allow(?:s|ed)?|send|receives?|e?mail(?:s|ings?|able)?|market(?:ing|able)|contact(?:able|ed)?"
    "|newsletters?|news|gdpr|bulk|materials|promo(?:tions?|tional)?|offers|ads|advertising|given"
    "|communications?|updates|status|flag|list|has|have|is|in|to|ok|and|or|be|by|via|sms|user|buyer"
    r"|einwilligung|werbe)+|\d+"
)

_EMAIL = re.compile("mail|courriel|correo|^sha256$")
_PHONE = re.compile("phone|mobil|telefon|whatsapp")

# These match whole words.
_YES_NO = re.compile(r"(?i)\byes\W+no\b")
_RELATIVE = re.compile(r"\b(spouse|partner|parent|husband|wife|pet)\b")
_UNRELATED = re.compile(
    r"\b(cookies?|terms(?!.*marketing)|(?<!via )(?<!by )link|url|token|rate|count)\b"
)
_ACTIVITY = frozenset({"opened", "opens", "clicked", "clicks", "sent", "verified", "valid"})
_OTHER_CHANNEL = re.compile("sms|mms|texts?|phone|mobile|calls?|post(al)?|direct|fax|push")
_TIME_WORDS = frozenset({"date", "time", "timestamp", "at", "on"})
_DETAIL_WORDS = frozenset({"reason", "source", "method", "id", "title", "ip"})
_NON_SUBJECT_WORDS = _TIME_WORDS | _DETAIL_WORDS | {"by", "email", "has", "is", "of", "flag", "c"}
_PHONE_WORDS = frozenset({"cell", "tel", "sms"})
_THIRD_PARTY = re.compile(
    r"owner|\b(rep|by|from|cc|fax)\b|agent|manager|assistant|\brefer|\bsales(?!force)|company|spouse"
    r"|partner|parent|emergency|sender|\bstore\b|assigned|gift|friend|guardian|\bkin\b"
)
# A header that names a contact and nothing else about it.
_PLAIN_CONTACT = re.compile(
    r"(mail(address)?|phone(number)?|mobile|\b(cell|tel|telefon)|^sha 256)"
    r"( (addr\w*|number|no|hash|sha|home|work|mobile|other|billing|shipping|c|\d+))*$"
)
# The words that a header of the customer's own contact may have.
_OWN_CONTACT_WORD = re.compile(
    r"e?mail(address)?|e|(mobile|home|work|cell|tele)?phone(number)?|mobile|cell|tel(efon)?|address|number"
    r"|no|hash|sha|person(al)?|contact|customer|user|lead|primary|preferred|main|business|kunden?|client|member|second(ary)?|alt(ernate|ernative)?"
    r"|additional|home|work|other|billing|default|c|\d+"
)

# These match header keys.
_BIRTH = re.compile(r"birth|geburt|naissance|nacimiento|(?<![a-z])(dob|yob|born)(?![a-z])")
_AGE = re.compile(r"(?<![a-z])((customer|contact|person)?age(band|group|range)?|agep)(?![a-z])")
_NOT_OWN_AGE = re.compile(
    r"child|kid|baby|daughter|spouse|partner|account|company|property|vehicle|verif|confirm|place"
    r"|reward|coupon|discount|gift|promo|campaign|(?<![a-z])(sent|offer|redeemed)(?![a-z])"
    r"|country|month|(?<![a-z])(son|pets?|dog|cat|car|home|house|lead|days|gate|over)(?![a-z])"
)


def split_header(header: str) -> list[str]:
    """Return the header's words, without the key that Shopify appends to a metafield's name."""
    return split_words(re.sub(r"\(\w+\.metafields\.[^)]*\)", "", header))


@lru_cache(maxsize=16_384)
def find_topic(header: str) -> Topic:
    """Return the topic that the words of `header` indicate, such as an opt-out or consent."""
    parts = split_header(_YES_NO.sub("", header))
    joined_words = "".join(parts)
    if _UNRELATED.search(" ".join(parts)):
        return Topic.UNRELATED
    if _OPT_OUT.search(joined_words):
        return Topic.OPT_OUT
    if _DELETION.search(joined_words):
        return Topic.DELETION
    if _ACTIVITY.intersection(parts) or _get_detail_rank(header):
        return Topic.UNKNOWN
    negations = set(filter(_NEGATION.fullmatch, parts))
    subjects = [
        part for part in parts if part not in negations and not _CONSENT_QUALIFIER.fullmatch(part)
    ]
    is_consent = bool(_CONSENT.search(joined_words)) or (
        bool(subjects) and all(map(_CONSENT_SUBJECT.fullmatch, subjects))
    )
    if is_consent and negations:
        # In `Email No` the word is "number", and `Newsletter requested` may be a consent.
        is_ambiguous = negations <= {"request", "requested"} or parts[-1] == "no"
        return Topic.UNKNOWN if is_ambiguous else Topic.OPT_OUT
    names_channel = "whatsapp" in joined_words or any(map(_OTHER_CHANNEL.fullmatch, parts))
    if names_channel and "email" not in joined_words:
        return Topic.OTHER_CHANNEL
    return Topic.CONSENT if is_consent else Topic.UNKNOWN


def is_unambiguous_header(header: str) -> bool:
    """Return whether a consent or opt-out `header` can have no other meaning.

    For example, `Not opted out` and `Partner deceased` are ambiguous.
    """
    parts = split_header(_YES_NO.sub("", header))
    if find_topic(header) is Topic.CONSENT:
        return all(
            _CONSENT_WORD.fullmatch(part[:40]) or _CONSENT_QUALIFIER.fullmatch(part)
            for part in parts
        )
    text = " ".join(parts)
    if not (match := _OPT_OUT.search(joined_words := "".join(parts))):
        return True
    # As in `Not opted out`, `Subscribed/Unsubscribed`, `Partner deceased` and `Do not substitute`.
    is_reversed = re.search(r"(?<!do )\bnot\b|\b(never|non|subscribed|opt(ed)? in)\b", text)
    has_other_verb = match[0].startswith("do") and not re.search(DO_NOT_CONTACT, joined_words)
    return not (is_reversed or has_other_verb or _RELATIVE.search(text))


def is_explicit_consent_header(header: str) -> bool:
    """Return whether `header` explicitly says that a true value is consent, on any channel."""
    consent_match = _CONSENT.search(_remove_separators(header))
    return bool(consent_match) and find_topic(header) is not Topic.OPT_OUT


def find_redundant_details(headers: Iterable[str]) -> set[str]:
    """Return the `headers` that only give a detail of an opt-out or deletion in another column.

    For example, `Unsubscribed date` is redundant beside `Unsubscribed`, and a reason is redundant
    beside either. Such a detail may remain filled after the opt-out has been reversed.
    """
    ranks_by_subject: dict[str, dict[str, int]] = {}
    for header in headers:
        if find_topic(header) in (Topic.OPT_OUT, Topic.DELETION):
            parts = (part for part in split_header(header) if part not in _NON_SUBJECT_WORDS)
            subject = re.sub("(?<=opt)ed|(?<=unsub)scribed?", "", "".join(parts))
            ranks_by_subject.setdefault(subject, {})[header] = _get_detail_rank(header)
    redundant_headers = set[str]()
    for ranks in ranks_by_subject.values():
        min_rank = min(ranks.values())
        redundant_headers.update(header for header, rank in ranks.items() if rank > min_rank)
    return redundant_headers


def is_possible_email_header(header: str) -> bool:
    """Return whether `header` has a word for email, and is not about consent or an event."""
    return bool(_EMAIL.search(_remove_separators(header))) and _may_be_contact_header(header)


def is_possible_phone_header(header: str) -> bool:
    """Return whether `header` has a word for a phone, and is not about consent or an event."""
    has_word = _PHONE_WORDS.intersection(split_words(header))
    return bool(has_word or _PHONE.search(_remove_separators(header))) and _may_be_contact_header(
        header
    )


def is_contact_header(header: str) -> bool:
    """Return whether `header` alone identifies an email or phone, as `Person - Email` does."""
    contact_match = "@" not in header and _PLAIN_CONTACT.search(" ".join(split_words(header)))
    return bool(contact_match) and _may_be_contact_header(header)


def is_own_contact_header(header: str) -> bool:
    """Return whether `header` names a contact and has no word that could refer to a third party."""
    return is_contact_header(header) and all(map(_OWN_CONTACT_WORD.fullmatch, split_words(header)))


def is_mobile_header(header: str) -> bool:
    return bool(re.search("mobil|cell", normalize_header(header)))


def is_third_party_header(header: str) -> bool:
    """Return whether `header` refers to a third party, such as an owner or a spouse."""
    return bool(_THIRD_PARTY.search(" ".join(split_words(header))))


def is_birth_header(header: str) -> bool:
    """Return whether `header` names the person's own date or year of birth."""
    key = normalize_header(header)
    return bool(_BIRTH.search(key)) and not _NOT_OWN_AGE.search(key.partition("(")[0])


def is_age_or_birth_header(header: str) -> bool:
    """Return whether `header` names the person's own age, date of birth or year of birth."""
    key = normalize_header(header)
    return is_birth_header(header) or bool(_AGE.search(key) and not _NOT_OWN_AGE.search(key))


def _may_be_contact_header(header: str) -> bool:
    """Return False if `header` is about consent or an event, such as `Last SMS sent at`."""
    parts = split_words(header)
    is_event = "last" in parts or _ACTIVITY.intersection(parts[1:]) or _get_detail_rank(header) == 1
    return not (
        is_event or is_explicit_consent_header(header) or find_topic(header) is Topic.OPT_OUT
    )


def _remove_separators(header: str) -> str:
    return re.sub(r"[\W_]", "", normalize_header(header))


def _get_detail_rank(header: str) -> int:
    """Return 0 if `header` names a flag, 1 if it names the flag's date or time, and 2 for another
    detail, such as a reason.
    """
    parts = split_words(header)
    if _DETAIL_WORDS.intersection(parts) or parts[-1:] == ["by"]:
        return 2
    return int(bool(_TIME_WORDS.intersection(parts[-1:])) or "date" in parts)
