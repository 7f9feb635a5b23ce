"""Synthetic public files in their publishers' layouts, and a synthetic store's customers."""

import re
import zipfile

import numpy as np
import pandas as pd

from topeka.datasets import public_files

NATIONAL_INCOME = 80_000
INFLATION = 1.25  # far above a real ADJINC, so that tests detect its omission
STATES = {"KS": 20, "MO": 29, "DC": 11, "WV": 54, "MD": 24, "MS": 28}
STATE_INCOMES = {20: 72_000, 29: 68_000, 11: 104_000, 54: 56_000, 24: 100_000, 28: 52_000}
PUMA_FACTORS = {100: 0.7, 200: 0.9, 300: 1.1, 400: 1.5}  # of the state's income
# Kansas's ZIP codes from 66001 rise evenly to beyond any PUMA. Two others have no estimate.
ZIP_INCOMES = {f"{66001 + i}": 30_000 + 2200 * i for i in range(101)}
ZIP_INCOMES |= {"02138": 120_000, "10115": 200_000, "00601": 16_000, "66999": -666666666}
# Each occupation's Census code, SOC code, name, income and titles.
OCCUPATIONS = [
    ("0010", "11-1011", "Chief executives", 200_000, ["Chief Executive Officer (CEO)"]),
    ("0020", "11-1021", "General and operations managers", 110_000, ["General Manager"]),
    ("1021", "15-1252", "Software developers", 130_000, ["Software Engineer", "Coder"]),
    ("2100", "23-1011", "Lawyers", 180_000, ["Attorney", "Legal Counsel"]),
    ("2310", "25-2020", "Elementary and middle school teachers", 55_000, ["Teacher"]),
    ("3090", "29-12XX", "Other physicians", 250_000, ["Physician", "Medical Doctor (MD)"]),
    ("4055", "35-3023", "Fast food and counter workers", 15_000, ["Barista"]),
    ("4720", "41-2010", "Cashiers", 18_000, ["Cashier", "Checkout Clerk"]),
]
CODES_OF_2010 = {"1021": "1020", "4055": "4050"}


def make_census_persons(state_code, row_count=1500):
    """Return synthetic rows in the layout of the Census person file for `state_code`."""
    rng = np.random.default_rng(state_code)
    puma, age = rng.choice(list(PUMA_FACTORS), row_count), rng.integers(5, 80, row_count)
    occupation = rng.integers(0, len(OCCUPATIONS) + 2, row_count)  # the last two are no job
    has_job = (occupation < len(OCCUPATIONS)) & (age >= 16)
    base_income = np.where(
        has_job, np.array([entry[3] for entry in OCCUPATIONS] + [0, 0])[occupation], 9000
    )
    area_index = STATE_INCOMES[state_code] * pd.Series(puma).map(PUMA_FACTORS) / NATIONAL_INCOME
    income = (
        base_income
        * area_index**0.6
        * np.exp(-(((age - 50) / 40) ** 2) + rng.normal(0, 0.4, row_count))
    )
    columns = {
        "STATE": f"{state_code:02}",
        "PUMA": [f"{code:05}" for code in puma],
        "ADJINC": round(INFLATION * 1e6),
        "PWGTP": rng.integers(10, 200, row_count),
        "AGEP": age,
        "SCHL": rng.integers(16, 25, row_count),
        "OCCP": np.where(
            has_job, np.array([entry[0] for entry in OCCUPATIONS] + ["", ""])[occupation], ""
        ),
        "PINCP": income.round(-2).where(age >= 15),
    }
    return pd.DataFrame(columns)


def write_mirror(root):
    """Write synthetic Census and O*NET files to their mirror paths, and return `root`."""

    def get_path(file):
        (path := root / file.location).parent.mkdir(parents=True, exist_ok=True)
        return path

    for state, code in STATES.items():
        with zipfile.ZipFile(get_path(public_files.get_person_file(2024, state)), "w") as archive:
            archive.writestr(f"psam_p{code}.csv", make_census_persons(code).to_csv(index=False))
            archive.writestr("ACS2024_PUMS_README.pdf", "%PDF-1.7")
    _write_area_incomes(get_path(public_files.AREA_INCOMES))
    _write_occupation_codes(get_path(public_files.OCCUPATION_CODES))
    onet_codes = [
        re.sub("(XX|0)$", lambda suffix: "1" * len(suffix[0]), occupation[1])
        for occupation in OCCUPATIONS
    ]
    names = [
        (f"{code}.00", occupation[2])
        for code, occupation in zip(onet_codes, OCCUPATIONS, strict=True)
    ]
    titles = [
        (f"{code}.00", title)
        for code, occupation in zip(onet_codes, OCCUPATIONS, strict=True)
        for title in occupation[4]
    ]
    for file, header, rows in (
        (public_files.ONET_OCCUPATIONS, "Title", names),
        (public_files.ONET_ALTERNATE_TITLES, "Alternate Title", titles),
        (public_files.ONET_REPORTED_TITLES, "Reported Job Title", titles[::2]),
    ):
        table = pd.DataFrame(rows, columns=["O*NET-SOC Code", header])
        table.to_csv(get_path(file), sep="\t", index=False)
    return root


def _write_area_incomes(path):
    incomes = {"0100000US": NATIONAL_INCOME, "0100001US": 1, "0500000US20091": 1}
    for state, income in STATE_INCOMES.items():
        incomes[f"0400000US{state:02}"] = income
        for puma, factor in PUMA_FACTORS.items():
            incomes[f"795P200US{state:02}{puma:05}"] = round(income * factor)
    incomes |= {f"860Z200US{code}": income for code, income in ZIP_INCOMES.items()}
    rows = [f"{geography}|{income}|-222222222" for geography, income in incomes.items()]
    path.write_text("\n".join(["GEO_ID|B19013_E001|B19013_M001", *rows, "860Z200US66998||"]))


def _write_occupation_codes(path):
    code_list = [["Source", "Title", "Code", "SOC"], ["", "Management:", "0010-0440", "11-0000"]]
    code_list += [["", name, code, soc] for code, soc, name, *_ in OCCUPATIONS]
    crosswalk = [["SOC", "2010 Code", "Title", "SOC", "2018 Code", "Title"]]
    for code, soc, name, *_ in OCCUPATIONS:
        crosswalk += [[soc, CODES_OF_2010.get(code, code), name], ["", "", "", soc, code, name]]
    with pd.ExcelWriter(path, engine="openpyxl") as workbook:
        sheets = {"2018 Census Occ Code List": code_list, "2010 to 2018 Crosswalk ": crosswalk}
        for name, rows in sheets.items():
            pd.DataFrame(rows).to_excel(workbook, sheet_name=name, header=False, index=False)


def make_shopify_customers(row_count=400):
    """Return `row_count` synthetic customers in Shopify's export layout.

    They cycle through 101 ZIP codes, in ascending order of the synthetic area income.
    """
    indices = range(row_count)
    columns = {
        "Customer ID": [f"{7210448300000 + index}" for index in indices],
        "First Name": "Synthetic",
        "Email": [f"synthetic{index}@example.com" for index in indices],
        "Accepts Email Marketing": ["no" if index % 10 == 9 else "yes" for index in indices],
        "Default Address Company": "",
        "Default Address Province Code": "KS",
        "Default Address Country Code": "US",
        "Default Address Zip": [f"'{66001 + index % 101}" for index in indices],
        "Default Address Phone": [f"'+1785296{index:04}" for index in indices],
        "Accepts SMS Marketing": "no",
        "Total Spent": 12.5,
        "Tax Exempt": "no",
    }
    return pd.DataFrame(columns)
