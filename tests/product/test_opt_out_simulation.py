"""Simulate random sequences of opt-outs and data loss, and compare with `opt_out_oracle.py`.

Set TOPEKA_SEEDS to run more sequences.
"""

import os
import random
from datetime import date, timedelta

import pandas as pd
import pytest
from harness import hash_sha256, make_high_earners
from opt_out_oracle import Record, SuppressionOracle

SEEDS = range(int(os.environ.get("TOPEKA_SEEDS", "2")))
EVENTS = [
    *("extend_list", "truncate_list", "merge_duplicates", "delete_records", "delete_consumer_file"),
    *(
        "make_contact_shared",
        "add_malformed_rows",
        "add_file_without_column",
        "add_unreadable_file",
    ),
    *("forget_members", "corrupt_state", "resubscribe_missing"),
]

# Each id, and how a spreadsheet would save it.
IDS = {f"AB-{n}": f"ab-{n}" for n in range(90)} | {f"000{n}": str(n) for n in range(10, 90)}
IDS |= {"007": "007", "7": "7"}
SHARED_CONTACT = 0  # the email and the phone that the first 25 ids have
BORDERLINE_EMAIL = 999  # ten ids have it at first, one fewer than makes it a shared contact
OPT_OUT_VARIANTS = {
    "no": ["TRUE", "1", "Yes", "2026-12-01", "please stop"],
    "yes": ["0", "false"],
    "empty": [""],
}
CONSENT_VARIANTS = {
    "no": ["no", "UNSUBSCRIBED"],
    "yes": ["Y", "SUBSCRIBED"],
    "empty": ["", "pending"],
}


def format_normalized_contact(contact):
    kind, number = contact
    return f"mail{number}@gmail.com" if kind == "email" else f"+1785555{number:04d}"


class OptOutSimulation:
    """Applies random events to a project and to the oracle, and verifies that the two agree."""

    def __init__(self, project, seed):
        self.project, self.rng, self.oracle = project, random.Random(seed), SuppressionOracle()
        self.run_index, self.paths, self.entries = 0, {}, []
        self.has_updated_column = seed % 2  # if not, the file names give the order
        (project.root / "consumers/day1.csv").unlink()
        project.add_consumer_setting('consent = "ok"\nopt_out = "Email Opt Out"')
        project.add_consumer_setting('updated = "Modified"' * self.has_updated_column)
        project.append_settings('\n[suppression]\nsource = "opt_outs.csv"\n')
        project.replace_in_file('top = "10%"', 'top = "100%"\ncontrol = "30%"')
        ids = list(IDS)
        records = [Record(id, SHARED_CONTACT, SHARED_CONTACT) for id in ids[:25]]
        records += [Record(f"crowd-{n}", BORDERLINE_EMAIL, None) for n in range(10)]
        self.add_file(records + [self.generate_record(id) for id in [*ids[25:140], "007", "7"]])
        self.write_suppression_list()

    def generate_record(self, id):
        email, phone = (self.rng.choice([None, self.rng.randint(1, 250)]) for _ in range(2))
        opt_out = self.rng.choices(list(OPT_OUT_VARIANTS), [1, 9, 9])[0]
        return Record(
            id, email, phone, opt_out, self.rng.choices(list(CONSENT_VARIANTS), [1, 20, 1])[0]
        )

    def generate_list_entry(self):
        record, variant = self.rng.choice(self.oracle.records[20:]), self.rng.randrange(5)
        if variant < 2 or record.email in (SHARED_CONTACT, BORDERLINE_EMAIL) or not record.contacts:
            return Record(*record[:3]) if variant else Record(record.id, None, None)
        has_phone = variant == 2 or not record.email
        return Record(None, record.email, record.phone if has_phone else None)

    def format_email(self, number):
        variants = [f"mail{number}@gmail.com", f" Mail{number}@GMAIL.com"]
        if number not in (
            SHARED_CONTACT,
            BORDERLINE_EMAIL,
        ):  # a tagged address is also an address of its own
            variants.append(f"ma.il{number}+ads@gmail.com")
        variants += [f"Somebody <mail{number}@gmail.com>", hash_sha256(f"mail{number}@gmail.com")]
        return "" if number is None else self.rng.choice(variants)

    def format_phone(self, number):
        variants = ["(785) 555-{:04d}", "+1 785 555 {:04d}", "1785555{:04d}", "785.555.{:04d} x2"]
        variants.append(hash_sha256(format_normalized_contact(("phone", number or 0))))
        return "" if number is None else self.rng.choice(variants).format(number)

    def add_file(self, records, dropped_columns=()):
        self.run_index += 1
        day = date(2026, 12, 27) + timedelta(self.run_index)
        name = (
            "".join(self.rng.choices("xyz", k=12))
            if self.has_updated_column
            else f"crm_{day:%m-%d-%Y}"
        )
        self.paths[self.run_index] = self.project.root / f"consumers/{name}.csv"
        self.write_file(self.run_index, records, dropped_columns)

    def write_file(self, run_index, records, dropped_columns=()):
        columns = {
            "email": [self.format_email(record.email) for record in records],
            "Mobile Phone": [self.format_phone(record.phone) for record in records],
            "Email Opt Out": [
                self.rng.choice(OPT_OUT_VARIANTS[record.opt_out]) for record in records
            ],
            "ok": [self.rng.choice(CONSENT_VARIANTS[record.consent]) for record in records],
            "Modified": f"{date(2026, 12, 27) + timedelta(run_index):%m/%d/%Y} 1:00 PM",
            "education": [
                "Masters|MBA" if record.is_malformed else "Masters" for record in records
            ],
        }
        frame = make_high_earners([record.id for record in records], **columns)
        text = frame.drop(columns=list(dropped_columns)).to_csv(index=False)
        self.project.write_file(self.paths[run_index], text.replace("|", ","))
        self.oracle.files[run_index] = records

    def delete_file(self, run_index):
        self.paths.pop(run_index).unlink()
        del self.oracle.files[run_index]

    def delete_ids(self, ids):
        for run_index, records in list(self.oracle.files.items()):
            if any(record.id in ids for record in records):
                self.write_file(run_index, [record for record in records if record.id not in ids])

    def write_suppression_list(self):
        rows = []
        for entry in self.entries:
            id = self.rng.choice([entry.id, IDS.get(entry.id, entry.id)])
            email = self.format_email(entry.email)
            if not id and "@" in email and self.rng.random() < 0.5:
                id, email = email, ""
            rows.append((id, email, self.format_phone(entry.phone)))
        frame = pd.DataFrame(rows, columns=["consumer_id", "email", "phone"])
        self.project.write_file("opt_outs.csv", frame)

    def sample_members(self, count):
        """Return the latest records of `count` random members that must not be suppressed."""
        members = self.read_published_ids() - self.oracle.compute_permitted_suppressions()
        latest = {record.id: record for record in self.oracle.records if record.id in members}
        return [latest[id] for id in self.rng.sample(sorted(latest), count)]

    def read_published_ids(self):
        assert self.project.read_member_ids() == self.project.read_member_ids("shortlist")
        return self.project.read_member_ids() | self.project.read_member_ids(
            "shortlist", "control_group"
        )

    # The events.

    def extend_list(self):
        self.entries += [self.generate_list_entry() for _ in range(4)]
        self.write_suppression_list()

    def truncate_list(self):
        self.extend_list()
        self.verify_exports()
        self.entries = self.entries[:1]
        self.write_suppression_list()

    def merge_duplicates(self):
        survivors = [record for record in self.sample_members(8) if record.email]
        duplicates = [record._replace(id=f"{record.id}-copy", opt_out="no") for record in survivors]
        self.add_file(duplicates)
        self.score_and_verify()
        self.delete_ids({record.id for record in duplicates})

    def delete_records(self):
        ids = self.rng.sample(sorted(self.oracle.opted_out_ids - set(list(IDS)[:25])), 4)
        self.delete_ids({*ids, *(record.id for record in self.sample_members(2))})

    def delete_consumer_file(self):
        self.add_file([record._replace(consent="no") for record in self.sample_members(3)])
        self.score_and_verify()
        self.delete_file(self.run_index)

    def make_contact_shared(self):
        self.add_file([Record("crowd-3", BORDERLINE_EMAIL, None, opt_out="no")])
        self.score_and_verify()
        self.add_file([Record("crowd-10", BORDERLINE_EMAIL, None)])

    def add_malformed_rows(self):
        first, second = self.sample_members(2)
        hidden = [first, second._replace(id="unknown id")]
        self.add_file([record._replace(opt_out="no", is_malformed=True) for record in hidden])

    def add_file_without_column(self):
        self.add_file(
            [record._replace(opt_out="no") for record in self.sample_members(2)], ["hours"]
        )
        self.verify_exports()
        self.verify_failed_scoring()
        self.delete_file(self.run_index)

    def add_unreadable_file(self):
        self.extend_list()
        path = self.project.write_file("consumers/upload.csv", "<html>Sign in</html>\n")
        assert "upload.csv" in self.project.run_expecting_error(
            "export", "luxury", "--output", "unused.csv"
        )
        self.verify_failed_scoring()
        path.unlink()

    def forget_members(self):
        previous_ids = self.read_history_ids()
        for record in self.sample_members(2):
            self.project.run_successfully("forget", record.id)
            self.oracle.observe_sources(self.entries)
            self.oracle.erase_id(record.id)
        assert self.read_history_ids() == previous_ids - self.oracle.erased_ids

    def corrupt_state(self):
        self.score_and_verify()
        patterns = ["scores/*", "opt_outs/*", "erased/*"], ["audience.db*"]
        for pattern in self.rng.choice(patterns):
            for path in self.project.config.state_directory.glob(pattern):
                is_deleted = "db" in pattern or self.rng.random() < 0.5
                path.unlink() if is_deleted else path.write_bytes(path.read_bytes()[:40])
        self.score_and_verify()

    def resubscribe_missing(self):
        self.score_and_verify()
        self.project.run_successfully("resubscribe", "--missing")
        self.oracle.resubscribe_missing(self.entries)

    # The checks.

    def read_history_ids(self):
        return {
            id for (id,) in self.project.execute_sql("SELECT consumer_id FROM audience_history")
        }

    def verify_bounds(self, actual, candidates):
        """Assert that the ids in `actual` are those of `candidates` after a valid suppression.

        No id that the oracle requires to be suppressed may remain, and only ids that it permits to
        be suppressed may be missing.
        """
        wrongly_included = actual & self.oracle.compute_required_suppressions()
        wrongly_suppressed = candidates - self.oracle.compute_permitted_suppressions() - actual
        assert (wrongly_included, wrongly_suppressed) == (set(), set())
        assert actual <= candidates

    def verify_exports(self):
        self.oracle.observe_sources(self.entries)
        self.verify_bounds(self.project.export_member_ids(), self.project.read_member_ids())
        path = self.project.root / "google.csv"
        self.project.run_successfully("export", "luxury", "--output", path, "--format", "google")
        text, blocked_contacts = path.read_text(), self.oracle.list_blocked_contacts()
        assert not [
            contact
            for contact in blocked_contacts
            if hash_sha256(format_normalized_contact(contact)) in text
        ]

    def verify_failed_scoring(self):
        previous_ids = self.read_published_ids()
        self.project.run_expecting_error("score")
        self.oracle.observe_sources(self.entries)
        self.verify_bounds(self.read_published_ids(), previous_ids)

    def score_and_verify(self):
        summary = self.project.score_consumers("--force")
        self.oracle.observe_sources(self.entries, is_scoring=True)
        self.verify_bounds(self.read_published_ids(), {record.id for record in self.oracle.records})
        assert sum(summary["suppressed_by"].values()) == summary["rows"]["suppressed"]
        assert not self.read_history_ids() & self.oracle.erased_ids

    def apply_event(self, event):
        """Add a file of random records, call the method named `event`, and verify export and
        scoring.
        """
        self.add_file([self.generate_record(id) for id in self.rng.sample(list(IDS), 8)])
        getattr(self, event)()
        self.verify_exports()
        self.score_and_verify()


@pytest.mark.parametrize("seed", SEEDS)
def test_suppression_stays_within_oracle_bounds(project, seed):
    simulation = OptOutSimulation(project, seed)
    simulation.score_and_verify()
    for event in simulation.rng.sample(EVENTS, len(EVENTS)):
        simulation.apply_event(event)
    simulation.verify_exports()
    unaffected_ids = {
        record.id for record in simulation.oracle.records
    } - simulation.oracle.compute_permitted_suppressions()
    assert len(unaffected_ids) > 40  # otherwise the upper bound would be too weak a check
