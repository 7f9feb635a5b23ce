"""Tests of consent column detection, and of the rows that the proposed settings suppress."""

import random
import tomllib

import pyarrow as pa
import pytest

from topeka.classification.classifier import Role, classify_columns
from topeka.config.consumers import Consumers
from topeka.consent.columns import list_consent_columns
from topeka.consent.missing_settings import collect_detected_columns, find_missing_settings
from topeka.schemas.score_file import ConsentStatus


def classify_text_columns(columns):
    return classify_columns(
        {header: pa.array(values, pa.string()) for header, values in columns.items()}, "US"
    )


def propose_settings(columns, rows=None, **settings):
    detected_columns = collect_detected_columns(classify_text_columns(columns), rows)
    return find_missing_settings(Consumers(source="x", id="id", **settings), detected_columns).lines


def compute_statuses(columns, later_columns=None):
    """Detect the consent columns among `columns`, and return each row's consent status.

    `columns` maps headers to values. A status combines all detected columns, read with the settings
    that Topeka proposes for them. If `later_columns` is given, those settings are applied to its
    rows instead.
    """
    settings = tomllib.loads("\n".join(propose_settings(columns, slice(None))))
    columns = later_columns or columns
    statuses = [0] * len(next(iter(columns.values())))
    for consent_column in list_consent_columns(Consumers(source="x", id="id", **settings)):
        statuses |= consent_column.interpret_column(columns[consent_column.header])
    return [int(status) & (ConsentStatus.SUPPRESSED | ConsentStatus.OPT_OUT) for status in statuses]


ALLOWED, SUPPRESSED, OPTED_OUT = (
    0,
    ConsentStatus.SUPPRESSED,
    ConsentStatus.SUPPRESSED | ConsentStatus.OPT_OUT,
)


@pytest.mark.parametrize(
    "header",
    [
        *("Email Opt Out", "HasOptedOutOfEmail", "hasoptedoutofemail", "DoNotCall", "Opt-Out__c"),
        *("Unsubscribed from all email", "hs_email_optout", "UNSUB_TIME", "Marketing Suspended"),
        *(
            "Do not allow Bulk Emails",
            "donotsendmm",
            "emailBlacklisted",
            "Email Suppressions",
            "DNC",
        ),
        *(
            "do_not_sell",
            "Don't contact",
            "Consent withdrawn",
            "no_marketing",
            "Campaign Opt Out",
            "Do Not Contact Account",
        ),
    ],
)
def test_opt_out_column_is_detected_by_header(header):
    assert propose_settings({header: [""]}) == [f'opt_out = ["{header}"]']


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Accepts Email Marketing", ["yes", "no"]),
        ("Email Marketing Consent", ["SUBSCRIBED", "NEVER_SUBSCRIBED", "UNSUBSCRIBED"]),
        ("Marketing status", ["Subscribed", "No consent"]),
        ("Send Marketing Materials", ["Send", "Do Not Send"]),
        ("Status", ["subscribed", "unsubscribed", "cleaned"]),
        ("Opt in to updates", ["yes", "no"]),
        ("opt_in", ["1", "0", ""]),
    ],
)
def test_consent_column_is_detected_by_header_and_values(header, values):
    assert propose_settings({header: values}) == [f'consent = "{header}"']


def test_unrelated_columns_are_not_proposed():
    unrelated_columns = {
        **dict.fromkeys(
            ["Checkout", "Adopt out", "Outlook", "AcceptedCmp1", "Complain"], ("0", "1")
        ),
        **dict.fromkeys(["Cookie consent", "Unsubsidized", "Tax Exempt", "Status"], ("yes", "no")),
        "Marital status": ["Single", "Married"],
        "Subscription": ["Gold", "Silver"],
        "OPTIN_TIME": ["2026-01-01"],
        "Unsubscribe link": ["https://example.com"],
        "Promotions": ["0", "0", "1", "3"],
        "Contact No": ["785 555 0123"],
    }
    assert propose_settings(unrelated_columns) == []
    detail_columns = {"Email Opt Out": ["0"], "Opt Out Date": ["2020-01-01"], "SMS opt in": ["no"]}
    assert propose_settings(detail_columns, opt_out="email opt out", consent="ok") == []


def test_additional_opt_out_columns_are_proposed_except_reason_column():
    columns = {"dnc": ["0"], "UNSUB_TIME": [""], "UNSUB_REASON": [""], "Accepts Marketing": ["no"]}
    additional_columns = '"UNSUB_TIME", { column = "Accepts Marketing", yes = ["no"] }'
    assert propose_settings(columns, opt_out="dnc", consent="GDPR") == [
        f'opt_out = ["dnc", {additional_columns}]'
    ]


@pytest.mark.parametrize(
    ("header", "allowed_value", "opt_out_value"),
    [
        ("Newsletter", "yes", "no"),
        ("Newsletter (yes/no)", "yes", "no"),
        ("Email OK", "Y", "N"),
        ("Email", "Y", "N"),
        ("Mailing List", "TRUE", "FALSE"),
        ("GDPR", "given", "withdrawn"),
        ("GDPR", "", "withdrawn"),
        ("Contact Preference", "Email", "No contact"),
        ("Tags", "vip, newsletter", "vip, Unsubscribed"),
        ("Tags", "[]", '["vip", "do-not-email"]'),
        ("Status", "Active", "Deceased"),
        ("Status", "Active", "Deceased 2024"),
        ("Status", "Active", "Do Not Contact - GDPR"),
        ("Marketing Consent", "OK", "No"),
        ("Marketing Opt In", "Yes please", "No thanks"),
        ("Newsletter", "-1", "0"),
        ("Consent denied", "No", "Yes"),
        ("Email Marketing Paused", "No", "Yes"),
        ("Unsubscribed via link", "No", "Yes"),
        ("Email", "a@example.com", "unsubscribed"),
        ("Q17", "", "Opted out of email"),
        ("is_deceased", "0", "1"),
        ("Date of death", "0000-00-00", "2026-03-01"),
        ("Do Not Trade", "0", "1"),
        ("Removed from mailing list", "no", "yes"),
        ("Not contactable", "no", "yes"),
        ("GDPR erasure requested", "false", "true"),
        ("Email Suppressions", "[]", '["HARD_BOUNCE"]'),
        ("opt_in", "\x01", "\x00"),
        ("opt_in", "b'\\x01'", "b'\\x00'"),
        ("opt_out", "0x00", "0x01"),
    ],
)
def test_opt_out_or_death_suppresses_row(header, allowed_value, opt_out_value):
    statuses = compute_statuses({header: [allowed_value, opt_out_value, allowed_value]})
    assert statuses[1] == OPTED_OUT
    assert (statuses[0] == ALLOWED) == (
        (header, allowed_value) != ("GDPR", "")
    )  # consent must be explicit


@pytest.mark.parametrize(
    ("header", "active_value", "deleted_value"),
    [
        ("IsDeleted", "false", "true"),
        ("_fivetran_deleted", "FALSE", "TRUE"),
        ("deleted_at", "NULL", "2026-01-02 03:04:05"),
        ("Record state", "live", "Deleted"),
    ],
)
def test_deletion_suppresses_record_without_opt_out(header, active_value, deleted_value):
    assert compute_statuses({header: [active_value, deleted_value]}) == [ALLOWED, SUPPRESSED]


def test_status_column_supports_both_deaths_and_deletions():
    statuses = compute_statuses({"Status": ["Active", "Deceased", "Deleted"]})
    assert statuses == [ALLOWED, OPTED_OUT, SUPPRESSED]


def test_second_consent_column_recognises_new_opt_out_variants():
    initial_columns = {"Email OK": ["yes", "no"], "Newsletter": ["no", "yes"]}
    later_columns = {"Email OK": ["yes"] * 3, "Newsletter": ["FALSE", "withdrawn", "TRUE"]}
    assert compute_statuses(initial_columns, later_columns) == [OPTED_OUT, OPTED_OUT, ALLOWED]


@pytest.mark.parametrize(
    "header",
    ["Accepts SMS Marketing", "sms_consent", "Phone opt in", "Mobile opt in", "Direct Mail OK"],
)
def test_consent_to_another_channel_is_never_proposed(header):
    assert propose_settings({header: ["yes", "no"]}) == []


@pytest.mark.parametrize(
    "columns",
    [{"Opted out of email: Sale": ["", ""]}, {"Do Not Call": ["0", ""]}, {"opt_in": ["1", "1"]}],
)
def test_column_that_suppresses_no_rows_does_not_fail_scoring(columns):
    assert propose_settings(columns, slice(None)) == []
    assert propose_settings(columns)  # `init` still proposes it


def test_one_unsubscribed_tag_among_many_values_is_detected():
    generator = random.Random(0)
    for _ in range(10):
        values = [f"tag {generator.random()}" for _ in range(5000)]
        index = generator.randrange(len(values))
        values[index] += "; UNSUBSCRIBED"
        [column] = classify_text_columns({"Labels": values}).columns.values()
        assert column.opt_out_values == {"UNSUBSCRIBED"}
        assert column.excluded_rows.nonzero()[0].tolist() == [index]


def test_unknown_boolean_columns_are_classified_as_flags():
    columns = {"VIP": ["Y", "N"], "Verified Email": ["true", "false"], "Orders": ["1", "7"]}
    assert classify_text_columns(columns).list_headers(Role.FLAG) == ["VIP", "Verified Email"]


@pytest.mark.parametrize(
    "header",
    [
        "Not Opted Out",
        "Subscribed/Unsubscribed",
        "Partner deceased",
        "Do Not Substitute",
        "Photo Consent",
        "Send email invoice",
    ],
)
def test_ambiguous_header_is_not_proposed_and_fails_scoring(header):
    columns = {header: ["Yes", "No"]}
    assert propose_settings(columns) == [] and propose_settings(columns, slice(None))


@pytest.mark.parametrize(
    "header",
    [
        "Consent to marketing",
        "gdpr_consent",
        "OK to email",
        "can_email",
        "is_subscribed",
        "emailoptin",
        "Newsletter Subscriber",
        "Marketing_Permission__c",
        "buyer_accepts_marketing",
    ],
)
def test_unambiguous_consent_header_is_proposed(header):
    assert propose_settings({header: ["Yes", "No"]}) == [f'consent = "{header}"']


@pytest.mark.parametrize(
    ("flag_header", "other_header"),
    [
        ("Do Not Call", "Do not contact by email"),
        ("DoNotCall", "Do_Not_Contact_Date__c"),
        ("SMS Opt Out", "Email Opt Out Date"),
    ],
)
def test_opt_out_date_for_another_channel_is_a_separate_opt_out(flag_header, other_header):
    columns = {flag_header: ["N", "N"], other_header: ["", "2026-01-02"]}
    assert compute_statuses(columns) == [ALLOWED, OPTED_OUT]
