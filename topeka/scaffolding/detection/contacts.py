"""Detecting the columns for the `email`, `phone` and `not_contact` settings."""

from topeka.classification import headers
from topeka.classification.classifier import Role
from topeka.config.headers import normalize_header
from topeka.scaffolding.preview import Preview
from topeka.vendors.layouts import matches_any_pattern


def propose_contact_settings(preview: Preview) -> dict[str, list[str]]:
    """Return the proposed headers for the settings `email`, `phone` and `not_contact`, by setting.

    A setting for which `preview` has no column is omitted.
    """
    classification = preview.classification
    vendor = classification.vendor
    settings = {
        "email": _select_exported_headers(preview, Role.EMAIL, vendor.email if vendor else ()),
        "phone": _select_exported_headers(preview, Role.PHONE, vendor.phone if vendor else ()),
        "not_contact": classification.list_headers(
            Role.THIRD_PARTY_CONTACT, Role.REPEATING_CONTACT
        ),
    }
    return {key: columns for key, columns in settings.items() if columns}


def _select_exported_headers(
    preview: Preview, role: Role, vendor_headers: tuple[str, ...]
) -> list[str]:
    """Return the headers of the email or phone columns, as `role` says, that audiences may export.

    They are those that match `vendor_headers`, or else those clearly named as the customer's own,
    or else the only non-empty email column. A column must be in every file to be named in the
    settings. The other contact columns are still used to match opt-outs.
    """
    candidates = [
        header
        for header in preview.classification.list_headers(role)
        if normalize_header(header) in preview.columns
    ]
    # A phone in an address may be a recipient's.
    candidates.sort(
        key=lambda header: (
            not headers.is_mobile_header(header),
            "address phone" in normalize_header(header),
        )
    )
    listed_headers = [
        header
        for pattern in vendor_headers
        for header in candidates
        if matches_any_pattern(header, [pattern])
    ]
    if own_headers := listed_headers or list(filter(headers.is_own_contact_header, candidates)):
        return list(dict.fromkeys(own_headers))
    filled_headers = [
        header for header in candidates if preview.columns[normalize_header(header)].filled_count
    ]
    return filled_headers if role is Role.EMAIL and len(filled_headers) == 1 else []
