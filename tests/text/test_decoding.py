import itertools
import re
from collections import Counter

import numpy as np
import pytest

from clpd.text.alphabet import (
    ALPHABET,
    Legibility,
    build_class_map,
    extract_characters,
    normalize_text,
)
from clpd.text.decoding import find_best_paths, run_beam_search
from clpd.text.formats import match_format, parse_formats
from clpd.text.outputs import decode_outputs
from clpd.text.recognition import HIGH_CONFIDENCE


def create_output(*steps, legibility=Legibility.WHOLE, alphabet=ALPHABET):
    """Each step is a character, or a dictionary of characters and their probabilities."""
    classes = build_class_map(alphabet)
    probabilities = np.full((24, len(classes) + 1), 1e-12)
    probabilities[:, 0] = 1
    for index, step in enumerate(steps):
        probabilities[2 * index + 1, 0] = 1e-12
        for character, probability in (step if isinstance(step, dict) else {step: 1}).items():
            probabilities[2 * index + 1, classes[character]] = probability
    logits = 30.0 * (np.arange(len(Legibility)) == legibility)
    return np.r_[logits, np.log(probabilities).ravel()]


def decode_steps(*steps, formats=None, **options):
    [result] = decode_outputs(create_output(*steps, **options)[None], ALPHABET)
    return result.apply_formats(formats) if formats else result


def sum_all_paths(probabilities, adjacency_factor):
    totals, count = Counter(), len(probabilities)
    for path in itertools.product(range(5), repeat=count):
        symbols = "".join("---AB"[index] for index in path)
        factor = adjacency_factor ** len(re.findall("(?=AB|BA)", symbols))
        text = re.sub(r"(.)\1+", r"\1", symbols).replace("-", "")
        totals[text] += probabilities[range(count), path].prod() * factor
    return totals


@pytest.mark.parametrize("seed", range(20))
def test_beam_search_sums_every_path_of_a_text(seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(5) * 3, 3)
    exact = sum_all_paths(probabilities, 0.1)
    found = {text: value for text, value, _ in run_beam_search(probabilities, "AB", 1e-12)}
    assert found == pytest.approx({text: exact[text] / exact.total() for text in {*exact, *found}})


def test_best_path_bound_never_exceeds_the_texts_probability():
    rng = np.random.default_rng(0)
    for _ in range(60):
        probabilities = rng.dirichlet([0.6, 0.02, 0.02, 0.6, 0.1], 4)
        indices, is_start, bounds = find_best_paths(probabilities)
        text = "".join("AB"[index] for index in indices[is_start])
        assert bounds.prod() <= sum_all_paths(probabilities, 1)[text] + 1e-12


def test_best_path_bound_holds_for_repeats_of_one_character():
    paths = np.array(list(itertools.product([0, 1], repeat=7)))
    lengths = (np.diff(paths, prepend=0) == 1).sum(1)
    for of_a in np.random.default_rng(0).beta(0.5, 0.5, (500, 7)):
        _, is_start, bounds = find_best_paths(np.c_[1 - of_a, np.zeros((7, 2)), of_a])
        exact = np.where(paths, of_a, 1 - of_a).prod(1)[lengths == is_start.sum()].sum()
        assert bounds.prod() <= exact + 1e-9


def test_best_path_bound_ignores_uncertain_timing():
    blank_or_a = np.array(
        [[0.6, 0, 0, 0.4, 0], [0, 0, 0, 1, 0], [0.3, 0, 0, 0.7, 0], [1, 0, 0, 0, 0]]
    )
    _, is_start, bounds = find_best_paths(blank_or_a)
    assert (is_start.sum(), bounds.prod()) == (1, pytest.approx(1))


def test_batch_gives_each_plate_its_own_result():
    outputs = [
        create_output(*"AB 12"),
        create_output(),
        create_output("A", {"B": 0.7, "8": 0.3}),
        create_output(*"AB", legibility=Legibility.NO_PLATE),
        create_output(*"AAAAAA\nAAAAA"),
    ]
    results = decode_outputs(np.array(outputs), ALPHABET)
    assert [each.rows for each in results] == [
        [["AB", "12"]],
        [],
        [["AB"]],
        [],
        [["AAAAAA"], ["AAAAA"]],
    ]
    assert [each.confidence for each in results] == pytest.approx([1, 0, 0.7, 0, 1], abs=1e-4)


@pytest.mark.parametrize("alphabet", ["AB", "OАБ", "0123456789"])
def test_alphabet_without_confusable_pairs_is_decoded(alphabet):
    output = create_output(alphabet[0], alphabet=alphabet)
    assert decode_outputs(output[None], alphabet)[0].rows == [[alphabet[0]]]


def test_one_uncertain_character_is_not_read_as_two():
    blank_a_b = np.array([[0.3, 0, 0, 0.7, 0], [0.4, 0, 0, 0, 0.6]])
    assert [each.text for each in run_beam_search(blank_a_b, "AB", 1e-12)] == ["A", "B", "", "AB"]
    [certain] = run_beam_search(np.eye(5)[3:], "AB", 1e-12)
    assert certain[:2] == ("AB", pytest.approx(1))


def test_two_passes_are_averaged_and_keep_their_groups():
    first = decode_steps("A", {"B": 0.6, "8": 0.4}, "1")
    mean = first.average_with(decode_steps("A", " ", {"8": 0.9, "B": 0.1}, "1"))
    assert mean.candidates == [("A81", pytest.approx(0.65)), ("AB1", pytest.approx(0.35))]
    assert mean.rows == [["A", "81"]]
    assert first.average_with(decode_steps()).candidates[0] == ("AB1", pytest.approx(0.3))


@pytest.mark.parametrize("seed", range(30))
def test_average_is_sorted_and_no_more_confident_than_either_pass(seed):
    rng = np.random.default_rng(seed)
    passes = [
        decode_steps(*(dict(zip("O0DQ", rng.dirichlet([0.5] * 4), strict=True)) for _ in range(2)))
        for _ in range(2)
    ]
    mean = passes[0].average_with(passes[1])
    confidences = [confidence for _, confidence in mean.candidates]
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) <= 1 + 1e-6
    assert mean.confidence <= max(each.confidence for each in passes)
    assert mean.rows == [[mean.candidates[0].text]]


def test_blank_output_has_no_text():
    result = decode_steps()
    assert (result.text, result.confidence, result.candidates) == (None, 0, [])


def test_groups_and_rows_follow_the_gaps():
    assert decode_steps(*"B NA\n2345").rows == [["B", "NA"], ["2345"]]
    assert decode_steps(*"BN A 2345").rows == [["BN", "A", "2345"]]
    assert decode_steps(*"BN A 2345").candidates == [("BNA2345", pytest.approx(1, abs=1e-4))]


def test_candidates_divide_the_probability():
    result = decode_steps("A", {"B": 0.7, "8": 0.3}, "1")
    assert result.candidates == [("AB1", pytest.approx(0.7)), ("A81", pytest.approx(0.3))]


def test_confusable_characters_cost_no_confidence():
    result = decode_steps("A", {"O": 0.6, "0": 0.4}, {"1": 0.8, "I": 0.2})
    assert result.candidates == [("AO1", pytest.approx(1))]


def test_cyrillic_homoglyphs_are_pooled_and_written_in_latin():
    result = decode_steps({"С": 0.6, "C": 0.4}, "9", {"0": 0.4, "О": 0.3, "O": 0.3}, "Р")
    assert result.candidates == [("C9OP", pytest.approx(1))]


def test_cyrillic_only_letter_makes_the_whole_text_cyrillic():
    result = decode_steps("9", "O", "A", "Б", {"Д": 0.7, "D": 0.3})
    assert result.candidates == [("9ОАБД", pytest.approx(0.7))]
    assert result.rows == [["9ОАБД"]]


def test_formats_choose_spelling_and_candidate():
    assert decode_steps(*"A0I", formats="AA9").text == "AO1"
    assert decode_steps(*"A01", formats="AA9,A99").text == "A01"
    result = decode_steps("A", " ", {"B": 0.6, "8": 0.4}, "1", formats="a-99")
    assert (result.candidates[0], result.rows) == (("A81", 0.8), [["A", "81"]])


@pytest.mark.parametrize("probability", [0.02, 0.3, 0.83, 0.89, 0.95])
def test_formats_never_make_a_text_confident(probability):
    steps = "A", {"8": probability, "B": 1 - probability}, "1"
    confidence = dict(decode_steps(*steps, formats="A99").candidates)["A81"]
    assert confidence >= probability - 1e-6
    assert (confidence >= HIGH_CONFIDENCE) == (probability >= HIGH_CONFIDENCE)


def test_formats_do_not_override_a_confident_text_of_another_format():
    result = decode_steps("A", {"B": 0.9995, "8": 0.0005}, "1", formats="A99")
    assert (result.text, result.confidence) == ("AB1", pytest.approx(1, abs=0.01))


@pytest.mark.parametrize(
    ("legibility", "text", "confidence"),
    [
        (Legibility.PARTIAL, "AB", 0.5),
        (Legibility.FOREIGN, None, 0),
        (Legibility.NO_PLATE, None, 0),
    ],
)
def test_only_a_whole_plate_can_be_confident(legibility, text, confidence):
    result = decode_steps(*"AB", legibility=legibility, formats="AA")
    assert (result.text, result.confidence) == (text, pytest.approx(confidence))


def test_low_confidence_gives_no_text_but_keeps_candidates():
    result = decode_steps(*[{"3": 0.6, "8": 0.4}] * 3)
    assert (result.text, result.candidates[0]) == (None, ("333", pytest.approx(0.216)))


@pytest.mark.parametrize(
    ("formats", "text", "matches"),
    [
        ("[BM]X9", "MA1", True),
        ("[BM]X9", "AA1", False),
        ("[ВМ]X9", "MA1", True),
        ("AA9", "皖A٣", True),
        ("999", "1234", False),
        ("AA 99 AA 9999", "KA01AD8921", True),
        ("AAA999, AA 99999", "AB12345", True),
    ],
)
def test_format_matching(formats, text, matches):
    assert match_format(text, parse_formats(formats)) == (text if matches else None)


@pytest.mark.parametrize("formats", [",", "ABC123", "A{3}", "[", "[_]", "A" * 17, "A," * 65])
def test_invalid_pattern_is_rejected(formats):
    with pytest.raises(ValueError, match=r"pattern|letter"):
        parse_formats(formats)


@pytest.mark.parametrize("formats", ["AAA9999 AAA9A99", "A9999\tAA999", "AAA 999 AAA 9999"])
def test_patterns_separated_by_spaces_are_rejected(formats):
    with pytest.raises(ValueError, match="commas"):
        parse_formats(formats)


def test_characters_are_extracted_in_upper_case():
    assert extract_characters("皖a·１2-3 o\u0308") == "皖A123Ö"


def test_normalization_equates_only_homoglyphs():
    assert normalize_text("е681ех 799") == normalize_text("E681EX799")
    assert normalize_text("О001ОО") == normalize_text("OOOI00") == "000100"
    assert normalize_text("ΙΚΥ-1234") == normalize_text("IKY1234")
    assert normalize_text("Б123") != normalize_text("B123")
