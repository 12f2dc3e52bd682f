import logging

import pytest

from lanewise import _logging as log


@pytest.fixture(autouse=True)
def restore_level():
    level = log.logger.level
    yield
    log.logger.setLevel(level)


def test_a_level_enables_itself_and_what_is_more_severe():
    levels = [log.TRACE, log.DEBUG, log.INFO, log.WARN, log.ERROR, log.CRITICAL]
    for position, chosen in enumerate([*levels, "OFF"]):
        log.set_logging_level(chosen)
        assert [level for level in levels if log.is_logging_effective(level)] == levels[position:]


def test_messages_are_formatted_filtered_and_credited_to_the_caller(caplog):
    log.set_logging_level(log.DEBUG)
    log.trace("hidden")
    log.debug("{} of {total}", 1, total=2)
    log.info("{braces} and 100% stay")
    log.warn(7)
    with pytest.raises(RuntimeError, match="failed twice"):
        log.error("failed {}", "twice")
    assert caplog.messages == ["1 of 2", "{braces} and 100% stay", "7", "failed twice"]
    assert {record.pathname for record in caplog.records} == {__file__}


def test_messages_go_to_standard_error_only_without_other_handlers(capsys, monkeypatch):
    log.set_logging_level(log.INFO)
    log.info("to the handlers of pytest")
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger(), "handlers", [])
        log.info("alone")
    assert capsys.readouterr().err == "[lanewise] alone\n"


def test_an_unknown_level_lists_the_choices():
    with pytest.raises(RuntimeError, match="trace, debug"):
        log.set_logging_level("loud")
