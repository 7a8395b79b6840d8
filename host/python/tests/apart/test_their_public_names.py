from test_public_names import APART, check_pinned


def test_the_names_of_these_adapters_are_those_that_are_pinned():
    check_pinned(APART, is_theirs=lambda line: line.startswith(APART))
