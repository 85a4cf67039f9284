from support.config_reference import PAGE, updated_page


def test_the_config_reference_is_current():
    assert "| `job.attempts` |" in updated_page()
    assert PAGE.read_text() == updated_page(), "run: python tests/support/config_reference.py"
