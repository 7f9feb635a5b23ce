"""Synthetic exports in the vendors' layouts, with the ids that may be advertised to.

Everybody is an adult, but most layouts have no age, so `expected_ids` assumes that
`unknown_age = "adult"`. A `format_*_row` function gives a layout's columns in order.
"""

import csv
import json
import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from enum import Enum, auto
from functools import cache, partial
from pathlib import Path

import openpyxl
from public_data import OCCUPATIONS, ZIP_INCOMES

PERSON_COUNT = 120
ISO_TIME = "%Y-%m-%dT%H:%M:%S.000Z"


class SubscriptionCase(Enum):
    """A person's subscription state. A layout with no column for a case shows it as SUBSCRIBED."""

    SUBSCRIBED = auto()
    UNSUBSCRIBED = auto()
    NEVER_SUBSCRIBED = auto()
    BOUNCED = auto()
    PARTIAL_OPT_OUT = auto()  # opted out of calls, SMS or one type of email
    FAX_OPT_OUT = auto()
    SHARED_HOME_PHONE = auto()  # has the home phone of an UNSUBSCRIBED person
    DELETED_DUPLICATE = auto()  # has the contacts of a SUBSCRIBED person


@dataclass(frozen=True)
class VendorExport:
    vendor_name: str
    source: str  # a path or a glob, relative to the directory
    id_column: str
    expected_ids: set[str]
    email_columns: tuple[str, ...]  # the customer's own, best first
    phone_columns: tuple[str, ...]


@dataclass(frozen=True)
class Person:
    index: int
    case: SubscriptionCase
    email: str
    second_email: str
    mobile_phone: str
    home_phone: str
    assistant_phone: str
    owner_email: str
    zip_code: str
    job_title: str
    birth_date: date
    created_at: datetime
    updated_at: datetime
    order_count: int
    accepts_sms: bool

    @property
    def last_name(self):
        return f"Test{self.index}"

    def choose_value(self, default, **values_by_case):
        """Return the value in `values_by_case` for this person's `case`, or else `default`.

        Each keyword is the lower-case name of a SubscriptionCase.
        """
        return {
            SubscriptionCase[name.upper()]: value for name, value in values_by_case.items()
        }.get(self.case, default)


@cache
def make_persons() -> tuple[Person, ...]:
    """Return PERSON_COUNT persons, followed by six deleted duplicates."""
    rng = random.Random(0)
    zip_codes = [code for code, income in ZIP_INCOMES.items() if code[:2] == "66" and income > 0]
    job_titles = [title for *_, titles in OCCUPATIONS for title in titles]
    # In each block of 20 people, the first 7 have these cases.
    cases = [
        SubscriptionCase.UNSUBSCRIBED,
        SubscriptionCase.SHARED_HOME_PHONE,
        SubscriptionCase.UNSUBSCRIBED,
        SubscriptionCase.NEVER_SUBSCRIBED,
    ]
    cases += [
        SubscriptionCase.BOUNCED,
        SubscriptionCase.PARTIAL_OPT_OUT,
        SubscriptionCase.FAX_OPT_OUT,
        *[SubscriptionCase.SUBSCRIBED] * 13,
    ]
    persons = []
    for index in range(PERSON_COUNT):
        case = cases[index % len(cases)]
        household_index = index - (case is SubscriptionCase.SHARED_HOME_PHONE)
        created_at = datetime(2024, 1, 1) + timedelta(minutes=rng.randrange(500_000))
        person = Person(
            index=index,
            case=case,
            email=f"test{index}@example.com",
            second_email=f"test{index}.second@example.org" if index % 3 == 0 else "",
            mobile_phone=f"785555{1000 + index}" if index % 7 != 6 else "",
            home_phone=f"785555{2000 + household_index}" if household_index % 4 == 0 else "",
            # Five people share each assistant, which is few enough to link them as one person.
            assistant_phone=f"785555{3000 + index // 10}" if index % 2 == 0 else "",
            owner_email=f"sales{index % 15}@example.org",
            zip_code=rng.choice(zip_codes),
            job_title=rng.choice(job_titles),
            birth_date=date(1955, 1, 1) + timedelta(days=rng.randrange(16_000)),
            created_at=created_at,
            updated_at=created_at + timedelta(minutes=rng.randrange(500_000)),
            order_count=rng.randrange(1, 9),
            accepts_sms=index % 7 == 0,
        )
        persons.append(person)
    duplicates = [
        replace(survivor, index=PERSON_COUNT + offset, case=SubscriptionCase.DELETED_DUPLICATE)
        for offset, survivor in enumerate(persons[12::20])
    ]
    return (*persons, *duplicates)


def list_undeleted_persons():
    return make_persons()[:PERSON_COUNT]


def format_phone(digits, template="({}) {}-{}"):
    return digits and template.format(digits[:3], digits[3:6], digits[6:])


def write_csv(path, rows, quoting=csv.QUOTE_MINIMAL, footer=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
        file.write(footer)


def select_ids(persons, rows, id_column, excluded_cases):
    pairs = zip(persons, rows, strict=True)
    return {str(row[id_column]) for person, row in pairs if person.case not in excluded_cases}


@dataclass(frozen=True)
class SingleFileLayout:
    vendor_name: str
    file_name: str
    format_row: Callable[[Person], dict]
    id_column: str
    email_columns: tuple[str, ...]
    phone_columns: tuple[str, ...]
    excluded_cases: set[
        SubscriptionCase
    ]  # with DELETED_DUPLICATE, the file includes the duplicates
    write_file: Callable[[Path, list[dict]], None] = write_csv

    def write_export(self, directory: Path) -> VendorExport:
        has_duplicates = SubscriptionCase.DELETED_DUPLICATE in self.excluded_cases
        persons = make_persons() if has_duplicates else list_undeleted_persons()
        rows = list(map(self.format_row, persons))
        directory.mkdir(parents=True, exist_ok=True)
        self.write_file(directory / self.file_name, rows)
        return VendorExport(
            self.vendor_name,
            self.file_name,
            self.id_column,
            select_ids(persons, rows, self.id_column, self.excluded_cases),
            self.email_columns,
            self.phone_columns,
        )


def format_shopify_row(person):
    """Return a Shopify row, in which ids, ZIP codes and phones have a leading apostrophe."""
    return {
        "Customer ID": f"'{7210448300000 + person.index}",
        "First Name": "Test",
        "Last Name": person.last_name,
        "Email": person.email,
        "Accepts Email Marketing": person.choose_value(
            "yes", unsubscribed="no", never_subscribed="no"
        ),
        "Default Address Company": "",
        "Default Address Address1": f"{person.index + 1} Test St",
        "Default Address Address2": "",
        "Default Address City": "Topeka",
        "Default Address Province Code": "KS",
        "Default Address Country Code": "US",
        "Default Address Zip": f"'{person.zip_code}",
        "Default Address Phone": format_phone(person.home_phone),
        "Phone": format_phone(person.mobile_phone, "'+1{}{}{}"),
        "Accepts SMS Marketing": "yes" if person.accepts_sms else "no",
        "Total Spent": f"{person.order_count * 24.5:.2f}",
        "Total Orders": person.order_count,
        "Note": "",
        "Tax Exempt": "yes" if person.index % 17 == 0 else "no",
        "Tags": person.choose_value("newsletter, vip", partial_opt_out="vip, do not contact"),
        "Accepts WhatsApp Marketing": "no",
    }


def format_hubspot_label_row(person):
    return {
        "Record ID": 90210000000 + person.index,
        "First Name": "Test",
        "Last Name": person.last_name,
        "Email": person.email,
        "Phone Number": format_phone(person.home_phone, "+1 ({}) {}-{}"),
        "Contact owner": f"Test Owner {person.index % 15}",
        "Primary Associated Company ID": "",
        "Last Activity Date": f"{person.updated_at:%Y-%m-%d %H:%M}",
        "Lead Status": "Open" if person.index % 2 else "",
        "Marketing contact status": person.choose_value(
            "Marketing contact", never_subscribed="Non-marketing contact"
        ),
        "Create Date": f"{person.created_at:%Y-%m-%d %H:%M}",
        "Associated Company": "",
        # The default view ends here.
        "Additional email addresses": person.second_email,
        "Mobile Phone Number": format_phone(person.mobile_phone, "+1{}{}{}"),
        "Job Title": person.job_title,
        "Postal Code": person.zip_code,
        "Last Modified Date": f"{person.updated_at:%Y-%m-%d %H:%M}",
        "Marketing contact until next update": "Yes" if person.index % 19 == 0 else "No",
        "Unsubscribed from all email": person.choose_value("", unsubscribed="true"),
        "Opted out of email: Marketing Information": person.choose_value("", partial_opt_out="Yes"),
        "Invalid email address": person.choose_value("", bounced="true"),
        "Email hard bounce reason": person.choose_value("", bounced="Unknown user"),
    }


def format_hubspot_api_row(person):
    other_emails = f"{person.second_email};test{person.index}.third@example.org"
    return {
        "hs_object_id": 90210000000 + person.index,
        "createdate": person.created_at.strftime(ISO_TIME),
        "email": person.email,
        "firstname": "Test",
        "hs_additional_emails": person.second_email and other_emails,
        "hs_contact_enrichment_opt_out": "true" if person.index % 23 == 0 else "",
        "hs_email_bad_address": person.choose_value("", bounced="true"),
        "hs_email_hard_bounce_reason_enum": person.choose_value("", bounced="UNKNOWN_USER"),
        "hs_email_optout": person.choose_value("", unsubscribed="true"),
        "hs_email_optout_1234567": person.choose_value("", partial_opt_out="true"),
        "hs_is_unworked": "true" if person.index % 2 else "false",
        "hs_marketable_status": person.choose_value("true", never_subscribed="false"),
        "hs_marketable_until_renewal": "true" if person.index % 19 == 0 else "false",
        "hubspot_owner_id": 500100 + person.index % 15,
        "jobtitle": person.job_title,
        "lastmodifieddate": person.updated_at.strftime(ISO_TIME),
        "lastname": person.last_name,
        "lifecyclestage": "customer" if person.order_count > 2 else "subscriber",
        "mobilephone": format_phone(person.mobile_phone, "+1{}{}{}"),
        "phone": format_phone(person.home_phone),
        "zip": person.zip_code,
        "archived": person.choose_value("false", deleted_duplicate="true"),
    }


def format_salesforce_id(prefix, index, length=18):
    """Return a Salesforce id of `length` characters that starts with `prefix`.

    If `length` is 15, the ids for an even `index` and for the next index differ only in letter
    case.
    """
    short_id = f"{prefix}5g00000{index // 2:04}{'aA'[index % 2]}"
    # Each suffix character encodes which of five characters are upper-case.
    bit_masks = (
        sum(short_id[start + bit].isupper() << bit for bit in range(5)) for start in (0, 5, 10)
    )
    suffix = "".join("ABCDEFGHIJKLMNOPQRSTUVWXYZ012345"[bit_mask] for bit_mask in bit_masks)
    return (short_id + suffix)[:length]


def format_salesforce_api_row(person):
    """Return a row of a Data Loader export of contacts, which includes deleted ones."""
    row = {
        "Id": format_salesforce_id("003", person.index),
        "IsDeleted": person.choose_value("false", deleted_duplicate="true"),
        "AccountId": format_salesforce_id("001", person.index // 10),
        "LastName": person.last_name,
        "FirstName": "Test",
        "MailingStreet": f"{person.index + 1} Test St\nUnit 2",
        "MailingCity": "Topeka",
        "MailingState": "KS",
        "MailingPostalCode": person.zip_code,
        "MailingCountry": "United States",
        "Phone": "",
        "Fax": "(785) 555-4000" if person.index % 15 == 0 else "",
        "MobilePhone": format_phone(person.mobile_phone),
        "HomePhone": format_phone(person.home_phone),
        "OtherPhone": "",
        "AssistantPhone": format_phone(person.assistant_phone),
        "Email": person.email,
        "Title": person.job_title,
        "LeadSource": "Web",
        "Birthdate": person.birth_date.isoformat(),
        "OwnerId": format_salesforce_id("005", person.index % 15),
        "HasOptedOutOfEmail": person.choose_value("false", unsubscribed="true"),
        "HasOptedOutOfFax": person.choose_value("false", fax_opt_out="true"),
        "DoNotCall": person.choose_value("false", partial_opt_out="true"),
        "CreatedDate": person.created_at.strftime(ISO_TIME),
        "LastModifiedDate": person.updated_at.strftime(ISO_TIME),
        "SystemModstamp": person.updated_at.strftime(ISO_TIME),
        "EmailBouncedReason": person.choose_value("", bounced="550 5.1.1 User unknown"),
        "EmailBouncedDate": person.choose_value("", bounced=person.updated_at.strftime(ISO_TIME)),
        "IsEmailBounced": person.choose_value("false", bounced="true"),
        "Owner.Email": person.owner_email,
    }
    return {header.upper(): value for header, value in row.items()}


def format_salesforce_report_row(person):
    updated_at = person.updated_at
    return {
        "Salutation": "",
        "First Name": "Test",
        "Last Name": person.last_name,
        "Title": person.job_title,
        "Account Name": f"Test Account {person.index // 10}",
        "Mailing Street": f"{person.index + 1} Test St",
        "Mailing City": "Topeka",
        "Mailing State/Province": "KS",
        "Mailing Zip/Postal Code": person.zip_code,
        "Mailing Country": "United States",
        "Phone": format_phone(person.home_phone),
        "Fax": "",
        "Mobile": format_phone(person.mobile_phone),
        "Email": person.email,
        "Account Owner": f"Test Owner {person.index % 15}",
        # The default report ends here.
        "Contact ID": format_salesforce_id("003", person.index, length=15),
        "Asst. Phone": format_phone(person.assistant_phone),
        "Email Opt Out": person.choose_value("0", unsubscribed="1"),
        "Do Not Call": person.choose_value("0", partial_opt_out="1"),
        "Fax Opt Out": person.choose_value("0", fax_opt_out="1"),
        "Last Modified Date": f"{updated_at.month}/{updated_at.day}/{updated_at.year}",
    }


def write_salesforce_report(path, rows):
    footer_lines = [
        "Test Contacts",
        "Copyright (c) 2000-2026 salesforce.com, inc. All rights reserved.",
        "Confidential Information - Do Not Distribute",
        "Generated By:  Test Owner  1/5/2026 9:30 AM",
        "Test Company",
    ]
    footer = "\r\n\r\n" + "".join(f'"{line}"\r\n' for line in footer_lines)
    write_csv(path, rows, csv.QUOTE_ALL, footer)


def format_klaviyo_row(person):
    reasons = person.choose_value([], unsubscribed=["UNSUBSCRIBE"], bounced=["HARD_BOUNCE"])
    sms_consent = "SUBSCRIBED" if person.accepts_sms else "NEVER_SUBSCRIBED"
    return {
        "Email": person.email,
        "Klaviyo ID": f"01HTEST{person.index:019}",
        "First Name": "Test",
        "Last Name": person.last_name,
        "Organization": "",
        "Title": person.job_title,
        "Phone Number": format_phone(person.mobile_phone, "+1{}{}{}"),
        "City": "Topeka",
        "State / Region": "KS",
        "Country": "United States",
        "Zip Code": person.zip_code,
        "Email Marketing Consent": person.choose_value(
            "SUBSCRIBED", unsubscribed="UNSUBSCRIBED", never_subscribed="NEVER_SUBSCRIBED"
        ),
        "Email Marketing Consent Timestamp": person.choose_value(
            person.updated_at, never_subscribed=""
        ),
        "Email Suppressions": json.dumps(reasons),
        "Email Suppressions Timestamp": json.dumps([str(person.updated_at)] * len(reasons)),
        "SMS Marketing Consent": person.choose_value(sms_consent, partial_opt_out="UNSUBSCRIBED"),
        "SMS Marketing Consent Timestamp": person.updated_at if person.accepts_sms else "",
        "First Active": person.created_at,
        "Last Active": person.updated_at,
        "Profile Created On": person.created_at,
        "Historic Number Of Orders": person.order_count,
    }


def format_mailchimp_row(person):
    status_columns = person.choose_value(
        {"LAST_CHANGED": person.updated_at},
        unsubscribed={
            "UNSUB_TIME": person.updated_at,
            "UNSUB_CAMPAIGN_TITLE": "Test campaign",
            "UNSUB_CAMPAIGN_ID": "0a1b2c3d4e",
            "UNSUB_REASON": "NORMAL",
            "UNSUB_REASON_OTHER": "",
        },
        bounced={
            "CLEAN_TIME": person.updated_at,
            "CLEAN_CAMPAIGN_TITLE": "Test campaign",
            "CLEAN_CAMPAIGN_ID": "0a1b2c3d4e",
        },
    )
    return {
        "Email Address": person.email,
        "First Name": "Test",
        "Last Name": person.last_name,
        "Address": "",
        "Phone Number": format_phone(person.home_phone or person.mobile_phone, "{}-{}-{}"),
        "Birthday": f"{person.birth_date:%m/%d}",  # this field type has no year
        "Zip Code": person.zip_code,  # a custom merge field
        "MEMBER_RATING": 2,
        "OPTIN_TIME": person.created_at,
        "OPTIN_IP": f"203.0.113.{person.index + 1}",
        "CONFIRM_TIME": person.created_at,
        "CONFIRM_IP": f"203.0.113.{person.index + 1}",
        "GMTOFF": -6,
        "DSTOFF": -5,
        "TIMEZONE": "america/chicago",
        "CC": "us",
        "REGION": "ks",
        **status_columns,
        "LEID": 612340000 + person.index,
        "EUID": f"a{person.index:09x}",
        "NOTES": "",
        "TAGS": person.choose_value('"Customer","VIP"', partial_opt_out='"VIP","Do Not Contact"'),
        "SOURCE": "Embed Form",
    }


def write_mailchimp_export(directory: Path) -> VendorExport:
    persons, rows_by_status = list_undeleted_persons(), {}
    rows = list(map(format_mailchimp_row, persons))
    for person, row in zip(persons, rows, strict=True):
        status = person.choose_value(
            "subscribed",
            unsubscribed="unsubscribed",
            never_subscribed="nonsubscribed",
            bounced="cleaned",
        )
        rows_by_status.setdefault(status, []).append(row)
    for status, status_rows in rows_by_status.items():
        file_name = f"{status}_email_audience_export_1a2b3c4d5e.csv"
        write_csv(directory / "audience_export" / file_name, status_rows)
    excluded_cases = {*OPTED_OUT, SubscriptionCase.NEVER_SUBSCRIBED, SubscriptionCase.BOUNCED}
    return VendorExport(
        "Mailchimp",
        "audience_export/*.csv",
        "Email Address",
        select_ids(persons, rows, "Email Address", excluded_cases),
        ("Email Address",),
        ("Phone Number",),
    )


def format_pipedrive_row(person):
    has_work_email = person.index % 5 != 4
    work_emails = ", ".join(filter(None, [person.email, person.second_email]))
    row = {
        "ID": person.index + 1,
        "Name": f"Test {person.last_name}",
        "Labels": person.choose_value("Customer", partial_opt_out="Customer, Do not call"),
        "Organization": f"Test Account {person.index // 10}",
        "Email - Work": work_emails if has_work_email else "",
        "Email - Home": "" if has_work_email else person.email,
        "Email - Other": "",
        "Phone - Work": "",
        "Phone - Home": format_phone(person.home_phone),
        "Phone - Mobile": format_phone(person.mobile_phone, "+1{}{}{}"),
        "Phone - Other": "",
        "Closed deals": person.order_count,
        "Open deals": person.index % 3,
        "Next activity date": "",
        "Owner": f"Test Owner {person.index % 15}",
        "Job title": person.job_title,
        "ZIP/Postal code of Postal address": person.zip_code,
        "Marketing status": person.choose_value(
            "Subscribed",
            unsubscribed="Unsubscribed",
            never_subscribed="No consent",
            bounced="Bounced",
        ),
        "Double opt-in": "Confirmed" if person.index % 20 > 15 else "",
        "Email messages count": person.index % 4,
        "Last email received": person.updated_at if person.index % 4 else "",
        "Person created": person.created_at,
        "Update time": person.updated_at,
    }
    return {f"Person - {header}": value for header, value in row.items()}


def format_dynamics_id(index):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, f"test{index}.example.com"))


def format_dynamics_excel_row(person):
    # The UNSUBSCRIBED people are divided between two columns.
    has_materials_opt_out = person.case is SubscriptionCase.UNSUBSCRIBED and person.index % 20 == 2
    has_bulk_email_opt_out = (
        person.case is SubscriptionCase.UNSUBSCRIBED and not has_materials_opt_out
    )
    return {
        "(Do Not Modify) Contact": format_dynamics_id(person.index),
        "(Do Not Modify) Row Checksum": f"{'Test' * 20}{person.index:05}w==",
        "(Do Not Modify) Modified On": person.updated_at,
        " Full Name": f"Test {person.last_name}",  # the export has this leading space
        "Email": person.email,
        "Company Name": f"Test Account {person.index // 10}",
        "Business Phone": "",
        # The default view ends here.
        "Email Address 2": person.second_email,
        "Mobile Phone": format_phone(person.mobile_phone, "{}-{}-{}"),
        "Home Phone": format_phone(person.home_phone, "{}-{}-{}"),
        "Assistant Phone": format_phone(person.assistant_phone, "{}-{}-{}"),
        "Job Title": person.job_title,
        "Birthday": person.birth_date,
        "Address 1: ZIP/Postal Code": person.zip_code,
        "Preferred Method of Contact": "Email" if person.index % 2 else "Any",
        "Do not allow Emails": "Allow",
        "Do not allow Bulk Emails": "Do Not Allow" if has_bulk_email_opt_out else "Allow",
        "Do not allow Phone Calls": person.choose_value("Allow", partial_opt_out="Do Not Allow"),
        "Do not allow Faxes": person.choose_value("Allow", fax_opt_out="Do Not Allow"),
        "Do not allow Mails": "Allow",
        "Do not allow Bulk Mails": "No",
        "Send Marketing Materials": "Do Not Send" if has_materials_opt_out else "Send",
        "Follow Email Activity": "Do Not Allow" if person.index % 11 == 0 else "Allow",
        "Status": person.choose_value("Active", deleted_duplicate="Inactive"),
        "Status Reason": person.choose_value("Active", deleted_duplicate="Inactive"),
        "Primary Email (Owning User) (User)": person.owner_email,
    }


def write_dynamics_workbook(path, rows):
    """Write `rows` as Dynamics does, with three hidden columns and a hidden metadata sheet."""
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "All Contacts"
    sheet.append(list(rows[0]))
    for row in rows:
        sheet.append([value or None for value in row.values()])
    for column_letter in "ABC":
        sheet.column_dimensions[column_letter].hidden = True
    metadata_sheet = workbook.create_sheet("hiddenSheet")
    metadata_sheet.sheet_state = "veryHidden"
    metadata_sheet.append(["contact:Test==:contactid=%28Do%20Not%20Modify%29%20Contact"])
    workbook.save(path)


def format_dynamics_api_row(person):
    is_duplicate = person.case is SubscriptionCase.DELETED_DUPLICATE
    return {
        "contactid": format_dynamics_id(person.index),
        "firstname": "Test",
        "lastname": person.last_name,
        "jobtitle": person.job_title,
        "birthdate": person.birth_date,
        "emailaddress1": person.email,
        "emailaddress2": person.second_email,
        "telephone1": "",
        "telephone2": format_phone(person.home_phone, "{}-{}-{}"),
        "mobilephone": format_phone(person.mobile_phone, "{}-{}-{}"),
        "assistantphone": format_phone(person.assistant_phone, "{}-{}-{}"),
        "address1_postalcode": person.zip_code,
        "donotemail": False,
        "donotbulkemail": person.case is SubscriptionCase.UNSUBSCRIBED,
        "donotphone": False,
        "donotfax": person.case is SubscriptionCase.FAX_OPT_OUT,
        "donotpostalmail": False,
        "donotsendmm": person.case is SubscriptionCase.PARTIAL_OPT_OUT,
        "followemail": person.index % 11 != 0,
        "marketingonly": False,
        "creditonhold": person.index % 17 == 0,
        "merged": is_duplicate and person.index % 2 == 0,  # the others were only deactivated
        "statecode": 1 if is_duplicate else 0,
        "statuscode": 2 if is_duplicate else 1,
        "createdon": f"{person.created_at.isoformat()}Z",
        "modifiedon": f"{person.updated_at.isoformat()}Z",
    }


def format_woocommerce_report_row(person):
    is_guest = person.index % 3 == 0
    return {
        "Name": f"Test {person.last_name}",
        "Username": "" if is_guest else f"test{person.index}",
        "Last Active": person.updated_at.isoformat(),
        "Sign Up": "" if is_guest else person.created_at.isoformat(),
        "Email": person.email,
        "Orders": person.order_count,
        "Total Spend": f"{person.order_count * 24.5:.2f}",
        "AOV": "24.50",
        "Country / Region": "US",
        "City": "Topeka",
        "Region": "KS",
        "Postal Code": person.zip_code,
    }


def format_woocommerce_user_row(person):
    return {
        "ID": person.index + 1,
        "customer_id": person.index + 1,
        "user_login": f"test{person.index}",
        "user_nicename": f"test{person.index}",
        "user_email": person.email,
        "user_registered": person.created_at,
        "display_name": f"Test {person.last_name}",
        "first_name": "Test",
        "last_name": person.last_name,
        "user_status": 0,
        "roles": "customer" if person.order_count > 2 else "subscriber",
        "rich_editing": "true",
        "use_ssl": 0,
        "show_admin_bar_front": "true",
        "last_update": person.updated_at,
        "billing_email": person.second_email or person.email,
        "billing_phone": person.mobile_phone,
        "billing_address_1": f"{person.index + 1} Test St",
        "billing_postcode": person.zip_code,
        "billing_city": "Topeka",
        "billing_state": "KS",
        "billing_country": "US",
        "shipping_phone": person.assistant_phone,
        "shipping_postcode": person.zip_code if person.index % 2 else "",
        "paying_customer": 1,
    }


# An explicit opt-out, or a phone in common with a person who unsubscribed.
OPTED_OUT = {
    SubscriptionCase.UNSUBSCRIBED,
    SubscriptionCase.PARTIAL_OPT_OUT,
    SubscriptionCase.SHARED_HOME_PHONE,
}
SINGLE_FILE_LAYOUTS = {
    "shopify": SingleFileLayout(
        "Shopify",
        "customers_export.csv",
        format_shopify_row,
        "Customer ID",
        ("Email",),
        ("Phone", "Default Address Phone"),
        {*OPTED_OUT, SubscriptionCase.NEVER_SUBSCRIBED},
    ),
    "hubspot_labels": SingleFileLayout(
        "HubSpot",
        "hubspot-crm-exports-all-contacts-2026-01-05.csv",
        format_hubspot_label_row,
        "Record ID",
        ("Email", "Additional email addresses"),
        ("Mobile Phone Number", "Phone Number"),
        {*OPTED_OUT, SubscriptionCase.NEVER_SUBSCRIBED},
        partial(write_csv, quoting=csv.QUOTE_ALL),
    ),
    "hubspot_api": SingleFileLayout(
        "HubSpot",
        "contacts.csv",
        format_hubspot_api_row,
        "hs_object_id",
        ("email", "hs_additional_emails"),
        ("mobilephone", "phone"),
        {*OPTED_OUT, SubscriptionCase.NEVER_SUBSCRIBED, SubscriptionCase.DELETED_DUPLICATE},
    ),
    "salesforce_api": SingleFileLayout(
        "Salesforce",
        "extract.csv",
        format_salesforce_api_row,
        "ID",
        ("EMAIL",),
        ("MOBILEPHONE", "HOMEPHONE", "PHONE", "OTHERPHONE"),
        {*OPTED_OUT, SubscriptionCase.DELETED_DUPLICATE},
        partial(write_csv, quoting=csv.QUOTE_ALL),
    ),
    "salesforce_report": SingleFileLayout(
        "Salesforce",
        "report1767627000000.csv",
        format_salesforce_report_row,
        "Contact ID",
        ("Email",),
        ("Mobile", "Phone"),
        OPTED_OUT,
        write_salesforce_report,
    ),
    "klaviyo": SingleFileLayout(
        "Klaviyo",
        "Segment Export 2026-01-05.csv",
        format_klaviyo_row,
        "Klaviyo ID",
        ("Email",),
        ("Phone Number",),
        {
            SubscriptionCase.UNSUBSCRIBED,
            SubscriptionCase.PARTIAL_OPT_OUT,
            SubscriptionCase.NEVER_SUBSCRIBED,
            SubscriptionCase.BOUNCED,
        },
    ),
    "pipedrive": SingleFileLayout(
        "Pipedrive",
        "people-1234567-1.csv",
        format_pipedrive_row,
        "Person - ID",
        tuple(f"Person - Email - {label}" for label in ("Home", "Work", "Other")),
        tuple(f"Person - Phone - {label}" for label in ("Mobile", "Home", "Work", "Other")),
        {*OPTED_OUT, SubscriptionCase.NEVER_SUBSCRIBED, SubscriptionCase.BOUNCED},
    ),
    "dynamics_excel": SingleFileLayout(
        "Dynamics 365",
        "All Contacts 1-5-2026 9-30-00 AM.xlsx",
        format_dynamics_excel_row,
        "(Do Not Modify) Contact",
        ("Email", "Email Address 2"),
        ("Mobile Phone", "Home Phone", "Business Phone"),
        {*OPTED_OUT, SubscriptionCase.DELETED_DUPLICATE},
        write_dynamics_workbook,
    ),
    "dynamics_api": SingleFileLayout(
        "Dynamics 365",
        "contacts.csv",
        format_dynamics_api_row,
        "contactid",
        ("emailaddress1", "emailaddress2"),
        ("mobilephone", "telephone2", "telephone1"),
        {*OPTED_OUT, SubscriptionCase.DELETED_DUPLICATE},
    ),
    "woocommerce_report": SingleFileLayout(
        "WooCommerce",
        "wc-customers-report-export.csv",
        format_woocommerce_report_row,
        "Email",
        ("Email",),
        (),
        set(),
    ),
    "woocommerce_users": SingleFileLayout(
        "WooCommerce",
        "user_export.csv",
        format_woocommerce_user_row,
        "ID",
        ("user_email", "billing_email"),
        ("billing_phone",),
        set(),
    ),
}
EXPORT_WRITERS: dict[str, Callable[[Path], VendorExport]] = {
    **{name: layout.write_export for name, layout in SINGLE_FILE_LAYOUTS.items()},
    "mailchimp": write_mailchimp_export,
}
