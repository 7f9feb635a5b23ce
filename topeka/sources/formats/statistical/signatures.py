"""Recognising the files of SPSS, Stata and SAS by their first bytes."""

import re

from topeka.errors import SourceError, log
from topeka.sources.files.decompression import open_table
from topeka.sources.files.inputs import Input

_SIGNATURE_BYTES = 32
_SIGNATURES = {
    "sav": rb"\$FL[23]@\(#\)",
    # Before Stata 13: the version from 102 to 115, the byte order, the file type and a padding.
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xpt": rb"HEADER RECORD\*{7}LIB",
}
_CPORT_SIGNATURE = b"**COMPRESSED** **COMPRESSED**"


def detect_statistical_format(input: Input) -> str | None:
    """Return the SPSS, Stata or SAS format that the first bytes of `input` identify, or None."""
    try:
        with open_table(input) as table:
            prefix = table.read(_SIGNATURE_BYTES)
    except SourceError as error:
        # The reader raises it again, and can tell a damaged file from one that is being written.
        log.debug("Could not read the file's signature: %s", error)
        return None
    if prefix.startswith(_CPORT_SIGNATURE):
        raise SourceError(
            f"{input.name} is a SAS CPORT file, which only SAS can read. Download its Stata, "
            "SAS7BDAT or CSV version."
        )
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, prefix)), None)
