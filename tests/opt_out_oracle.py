"""An independent model of suppression, which parses no raw values and computes no hashes.

The rules leave some cases unspecified, so the oracle gives two bounds: the ids that must be
suppressed, and the ids that may be. Any other id must be in the audience.
"""

from collections import defaultdict
from typing import NamedTuple

COLUMNS = ("opt_out", "consent")
AMBIGUOUS_IDS = {"007", "7"}  # two persons whose ids a spreadsheet would confuse


class Record(NamedTuple):
    id: str | None
    email: int | None
    phone: int | None
    opt_out: str = "yes"  # "no", "yes" or "empty", as in `consent`
    consent: str = "yes"
    is_malformed: bool = False

    @property
    def contacts(self):
        pairs = ("email", self.email), ("phone", self.phone)
        return {pair for pair in pairs if pair[1] is not None}


def group_ids_by_contact(records):
    ids_by_contact = defaultdict(set)
    for record in (record for record in records if not record.is_malformed):
        for contact in record.contacts:
            ids_by_contact[contact].add(record.id)
    return ids_by_contact


def find_shared_contacts(records):
    """Return the contacts that more than ten ids in `records` have.

    Such a contact does not link its ids into one person.
    """
    return {contact for contact, ids in group_ids_by_contact(records).items() if len(ids) > 10}


def collect_contacts(records, ids):
    return {
        contact for contact, holder_ids in group_ids_by_contact(records).items() if holder_ids & ids
    }


def find_linked_ids(records, ids, contacts, shared_contacts):
    """Return `ids`, the ids that have one of `contacts`, and all ids linked to either.

    Ids are linked transitively through common contacts in `records`. The `shared_contacts` are
    ignored.
    """
    ids_by_contact = {
        contact: group
        for contact, group in group_ids_by_contact(records).items()
        if contact not in shared_contacts
    }
    linked_ids = set(ids).union(*(ids_by_contact.get(contact, ()) for contact in contacts))
    while (
        new_ids := set().union(*(group for group in ids_by_contact.values() if group & linked_ids))
        - linked_ids
    ):
        linked_ids |= new_ids
    return linked_ids


class SuppressionOracle:
    def __init__(self):
        self.files = {}  # the source's records, by run index
        self.published_records = []  # the records at the last scoring
        self.all_records = set()  # that were ever observed
        self.opt_outs = {}  # (run index, row index), by (column, id)
        self.resubscribed_runs = {}  # the run index of each opt-out that `resubscribe` removed
        self.opted_out_contacts = defaultdict(set)  # by id
        self.entries = set()  # all suppression list entries that were ever observed
        self.erased_ids, self.erased_contacts = set(), set()

    @property
    def records(self):
        return [record for run_index in sorted(self.files) for record in self.files[run_index]]

    @property
    def opted_out_ids(self):
        listed_ids = {entry.id for entry in self.entries} - {None}
        return {id for _, id in self.opt_outs} | listed_ids

    def observe_sources(self, entries, is_scoring=False):
        """Record the opt-outs in the current records and in the suppression list's `entries`.

        If `is_scoring`, a later consent also reverses an opt-out, and the current records become
        the published ones.
        """
        self.entries |= set(entries)
        self.all_records |= set(self.records)
        for key, (position, status) in self._find_explicit_statuses().items():
            if status == "no" and position[0] != self.resubscribed_runs.get(key):
                self.opt_outs[key] = max(position, self.opt_outs.get(key, position))
            elif is_scoring and status == "yes" and position > self.opt_outs.get(key, position):
                del self.opt_outs[key]
        self.opted_out_contacts = {
            id: self.opted_out_contacts.get(id, set()) | collect_contacts(self.records, {id})
            for id in self.opted_out_ids
        }
        self.published_records = self.records if is_scoring else self.published_records

    def erase_id(self, id):
        self.erased_ids.add(id)
        self.erased_contacts |= collect_contacts(self.records, {id})

    def resubscribe_missing(self, entries):
        latest = {record.id: record for record in self.records if not record.is_malformed}
        self.entries = set(entries)
        for column, id in list(self.opt_outs):
            if getattr(latest.get(id), column, None) != "no":
                self.resubscribed_runs[column, id] = self.opt_outs.pop((column, id))[0]

    def list_blocked_contacts(self):
        listed_contacts = (entry.contacts for entry in self.entries)
        return self.erased_contacts.union(*self.opted_out_contacts.values(), *listed_contacts)

    def compute_required_suppressions(self):
        """Return the ids that must be suppressed.

        They are the opted-out and erased ids, those whose latest record is malformed, all ids that
        current contacts link to any of these, and those without consent.
        """
        malformed = [record for record in self._find_latest_records() if record.is_malformed]
        ids = self.opted_out_ids | self.erased_ids | {record.id for record in malformed}
        contacts = self.list_blocked_contacts().union(*(record.contacts for record in malformed))
        shared_contacts = find_shared_contacts(self.records) | find_shared_contacts(
            self.published_records
        )
        return (
            find_linked_ids(self.records, ids, contacts, shared_contacts)
            | self._find_ids_without_consent()
        )

    def compute_permitted_suppressions(self):
        """Return the ids that Topeka is allowed to suppress.

        Besides those that must be suppressed, they include ids that are linked only through a past
        contact or an ambiguous spelling, such as "007" and "7".
        """
        ids_by_contact, records = (
            group_ids_by_contact(self.all_records),
            self.records + self.published_records,
        )
        shared_contacts = find_shared_contacts(self.records)
        contacts = set().union(*(entry.contacts for entry in self.entries))
        ids = (self.opted_out_ids | self.erased_ids).union(
            *(ids_by_contact[contact] for contact in contacts)
        )
        ids |= AMBIGUOUS_IDS if ids & AMBIGUOUS_IDS else set()
        contacts |= collect_contacts(self.all_records, ids)
        malformed_ids = {record.id for record in self.records if record.is_malformed}
        contacts = contacts.union(
            *(record.contacts for record in self.records if record.id in malformed_ids)
        )
        # A contact that was erased before it became shared suppresses all its later holders.
        erased_contacts = collect_contacts(self.all_records, self.erased_ids) - {
            ("email", 0),
            ("phone", 0),
        }
        ids = ids.union(
            malformed_ids, *(group_ids_by_contact(records)[contact] for contact in erased_contacts)
        )
        return (
            find_linked_ids(records, ids, contacts, shared_contacts)
            | self._find_ids_without_consent()
        )

    def _find_latest_records(self):
        return {record.id: record for record in self.records}.values()

    def _find_ids_without_consent(self):
        latest = {record.id: record for record in self.records if not record.is_malformed}
        return {id for id, record in latest.items() if record.consent == "empty"}

    def _find_explicit_statuses(self):
        return {
            (column, record.id): ((run_index, row), getattr(record, column))
            for run_index in sorted(self.files)
            for row, record in enumerate(self.files[run_index])
            for column in COLUMNS
            if getattr(record, column) != "empty" and not record.is_malformed
        }
