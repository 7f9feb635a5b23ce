import errno

import pytest

from topeka.errors import SourceError, TopekaError, sanitize_errors

PERSONAL_VALUE = "somebody" + "@example.com"


def raise_chained_error(value):
    try:
        int(value)
    except ValueError:
        return {}[value]


def test_unexpected_error_logs_frames_and_causes_without_message(caplog):
    with pytest.raises(TopekaError, match="Unexpected KeyError") as raised, sanitize_errors():
        raise_chained_error(PERSONAL_VALUE)
    assert "in raise_chained_error\n    return {}[value]" in caplog.text
    assert "Caused by ValueError" in caplog.text and "int(value)" in caplog.text
    assert PERSONAL_VALUE not in caplog.text + str(raised.value)


def test_debug_mode_prints_message_without_logging_it(monkeypatch, capsys, caplog):
    monkeypatch.setenv("TOPEKA_DEBUG", "1")
    with pytest.raises(TopekaError) as raised, sanitize_errors():
        raise_chained_error(PERSONAL_VALUE)
    assert PERSONAL_VALUE in capsys.readouterr().err and PERSONAL_VALUE not in caplog.text + str(
        raised.value
    )


@pytest.mark.parametrize(
    ("error", "message"),
    [(SourceError("Fix it."), "Fix it."), (OSError(errno.ENOSPC, PERSONAL_VALUE), "No space left")],
)
def test_actionable_error_logs_no_stack_trace(caplog, error, message):
    with pytest.raises(TopekaError, match=message), sanitize_errors():
        raise error
    assert not caplog.text
