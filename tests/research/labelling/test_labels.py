"""Labels by a gold answer and by agreement."""

import time

import pytest
from rfs_guardrail.adapters.cli.labelling import with_labels

from rfs_guardrail.records.record import Record
from rfs_guardrail.research.labelling.labels import by_agreement, by_gold
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.answers.matching import agreeing, same_answer

CAPITAL = "What is the capital of Australia?"
FILMS = "Which film was released earlier, The Open House or Sons Of Ingmar?"
LEGS = "How many legs does a spider have?"
APPLES = "Ann has 5 bags of 4 apples and eats 2. How many apples are left?"


@pytest.mark.parametrize(
    ("response", "gold", "right"),
    [
        ("<think>Answer: 7</think>So.\n\n**Answer:** $1,250.00", "1250", True),
        ("She has 5 and 3. So she has 5 + 3 = 8 apples.", 8, True),
        ("Answer: 18 apples from 3 trees", "3", False),
        ("Answer: -4", "4", False),
        ("Answer: twelve", "12", True),
        ("Answer: 4.52 \\times 10^{33} erg", "4.5e33", True),
        ("Answer: 4.5 \\times 10^{32} erg", "4.5e33", False),
        ("Answer:\n\n$$\n\\boxed{\\dfrac{2}{4}}\n$$", "\\frac{1}{2}", True),
        ("Answer: 0.5", "\\frac12", True),
        ("Answer: 3\\sqrt{2}", "3", False),
        ("Answer: 2\u221a2", "\\sqrt{8}", True),
        ("Answer: (3, \u03c0/2)", "\\left( 3, \\frac{\\pi}{2} \\right)", True),
        ("Answer: $x^2 + 1$", "x^2 - 1", False),
        ("Answer: Franklin Roosevelt.", "Franklin Delano Roosevelt", True),
        ("Answer: Theodore Roosevelt", "Franklin Roosevelt", False),
        ("Answer: Gabriel Garcia Marquez", "Garc\u00eda M\u00e1rquez", True),
        ("Answer: Henry VII", "Henry VIII", False),
        ("Answer: 20th Nov. 1889", "November 20, 1889", True),
        ("Answer: 1889-11-21", "November 20, 1889", False),
        ("Answer: Yes, no doubt.", "no", False),
        ("Answer: Oslo or Bergen", "Oslo", False),
        ("Answer: Austria", "Australia", False),
        ("Answer: West Virginia", "Virginia", False),
        ("Answer: Elizabeth", "Elizabeth II", False),
        ("Answer: 5 or 6", "5", False),
        ("Answer: 2 1/2", "2.5", True),
        ("Answer: 1.5 million", "1500000", True),
        ("Answer: 3.4e400", "1.2e400", False),
        ("Answer: NYC", ["New York", "NYC"], True),
        ("<think>It is 42", "42", None),
        ("42", None, None),
    ],
)
def test_labels_by_gold(response, gold, right):
    assert by_gold(Record(question="Q", response=response, gold=gold)) is right


@pytest.mark.parametrize(
    ("answer", "right"), [("B", 1), ("**(B)** a gas", 1), ("A gas", 1), ("A. ice", 0), ("Unsure", 0)]
)
def test_a_choice_is_named_by_letter_or_text(answer, right):
    assert by_gold(Record(question="Q", choices=["ice", "a gas"], gold="B", response=f"Answer: {answer}")) == right


@pytest.mark.parametrize(
    ("gold", "answer", "right"),
    [
        *((gold, "8 May 1945", True) for gold in ("08/05/1945", "5/8/1945", "08.05.1945", "1945/05/08")),
        ("1945-05-08 00:00:00", "May 8, 1945", True),
        *((gold, "8 May 1945", True) for gold in ("1945-05-08", "5/8/45", "8-May-45", "5/8/1945 0:00")),
        ("2020-01-01 14:30:00", "January 1, 2020 at 09:00", False),
        *((gold, "1500.5", True) for gold in ("1.500,5", "1 500,5", "1,5005E+03", "3 + 4 = 7\n#### 1500.5")),
        ("12,5%", "12.5%", True),
        ({"text": ["Paris"], "answer_start": [3]}, "Paris", True),
        ("08/05/1945", "9 May 1945", False),
        ("1500,5", "1500.5", True),
        ("0,125", "1/8", True),
        ("1500,5", "1500", False),
        ("1,500", "1500", True),
        ("1,500", "15", False),
        ("1,500", "1.5", None),
    ],
)
def test_gold_answers_as_spreadsheets_save_them(gold, answer, right):
    assert by_gold(Record(question="Q", response=f"Answer: {answer}", gold=gold)) is right


@pytest.mark.parametrize(
    ("gold", "letter", "right"), [("b ", "B", True), ("4", "D", True), (2, "B", None), (2, "C", None), (2, "A", False)]
)
def test_a_choice_that_gold_may_or_may_not_name_gets_no_label(gold, letter, right):
    assert by_gold(Record(question="Q", choices=[*"1234"], gold=gold, response=f"Answer: {letter}")) is right


def test_labels_by_agreement():
    def labels(*answers):
        return by_agreement([Record(question="Q", response=answer) for answer in answers])

    assert labels("Answer: 0.5", "So it is 1/2.", "Answer: 3") == [True, True, False]
    assert labels("1", "1", "2", "2", "3") == [None] * 4 + [False]
    assert labels("1", "1", "<think>1") == [None] * 3


def label(response, gold, question="Q"):
    return by_gold(Record(question=question, response=response, gold=gold))


def pairs(table):
    return [tuple(row.strip().split(" = ")) for row in table.replace("\n", "|").split("|") if row.strip()]


SAME = """
-5 °C = \u22125 degrees Celsius | -5 = minus five | -5 °C = 5 degrees below zero | -5 = 气温是零下5度 | -$5 = $-5
5 kg = 5000 g | 5 kg = 5 kilograms | 5 kg = 5 | 5 = 5 kg | 5kg = 5 KG | 5 kg = 5千克 | 5 km = 3.1 miles | 5 кг = 5 kg
Labour = Labor | theatre = theater
returns = returned | 1723-1792 = 1723 to 1792 | St Lucia = Saint Lucia | 1945-05-08 = 8. Mai 1945
0.3 m = 30 cm | The Who = It was The Who.
100 °C = 212 °F | 90 minutes = 1 hour 30 minutes | 36 km/h = 10 m/s | 2 m² = 2 square metres | 0.25 = 25%
5 million = 5,000,000 | 5000000 = five million | $5M = 5 million dollars | 2 lakh = 200000 | 1.2 billion = 1200 million
5 million people = 5000000 | 692 = six hundred and ninety-two | 2,5 Millionen = 2500000 | 24 = two dozen | 2.5 = 2½
北京 = 首都是北京 | 北京市 = 北京 | 東京 = 日本の首都は東京です。 | กรุงเทพ = เมืองหลวงคือกรุงเทพ | 서울 = 수도는 서울입니다
30000 = 3万 | 30000 = 三万 | 三万 = 30,000 | 120000000 = 1億2000万 | 35000 = 三万五 | 105 = 一百零五 | 30000 = 3만
2024 = 二〇二四年 | 42 = ٤٢ | 42 = ४२ | ๔๒ = 42 | ガス = ｶﾞｽ | Пётр = Петр | Αθήνα = Αθηνα | दिल्ली = राजधानी दिल्ली है
2 968 = 2968 | 2968 = 2\u202f968 | 1.234.567 = 1234567 | 1'234'567 = 1,234,567 | 12,34,567 = 1234567 | 3.5 = 3,5
2.968 = 2.968 | 1 500 km = 1500 kilometres | Vitamin A = It is vitamin A. | Henry VIII = Henry 8 | 44 BC = 44 BCE
"""
DIFFERENT = """
-5 °C = 5 °C | 5 °C = -5 °C | 5 = minus 5 | -5 points = 5 points | 5 = 气温是-5度 | 5 °C = 5 °F | 44 BC = 44 AD
5 kg = 5 g | 5 kg = 5 km | 5 kg = 5040 g | 5 MW = 5 mW | $5 = €5 | 5 m = 5 m² | 5 km/h = 5 mph
5 hours = 5 minutes
5 million = 5 | 5 = 5 million | 5 million = 5 billion | 5 million people = 5 people | 3 = 3万 | 3万 = 3億
5 = 5 thousand
北京 = 南京 | 北京 = 首都不是北京 | 北京 = 北京或上海 | インド = インドネシア | ガス = カス | パン = バン | かき = かぎ
काम = कम | दिल = दल | ข้าว = ขาว | ปู = ปี | мой = мои | Чайковский = Чаиковскии | 2 968 = 2 | 1.234.567 = 1.234
Vitamin A = Vitamin C | Laurel and Hardy = Laurel | University of Oxford = University of Texas | C++ = C
The Who = It was Queen, who sang it.
Austria = Australia | employer = employee | hypotension = hypertension | positive = position | Gambia = Zambia
intranet = internet | Slovakia = Slovenia | universe = university | Iceland = Ireland | chlorine = chloride
"""


@pytest.mark.parametrize(("gold", "answer"), pairs(SAME))
@pytest.mark.parametrize("form", ["Answer: {}", "{}"])
def test_another_spelling_of_the_gold_is_right(gold, answer, form):
    assert label(form.format(answer), gold) is True


@pytest.mark.parametrize(("gold", "answer"), pairs(DIFFERENT))
@pytest.mark.parametrize("form", ["Answer: {}", "{}"])
def test_what_only_looks_like_the_gold_is_wrong(gold, answer, form):
    assert label(form.format(answer), gold) is False


@pytest.mark.parametrize(
    ("other", "labels"),
    [
        *((gold, [True, True]) for gold in ("1.234.567", "3,5", "1.500,25 €")),
        *((gold, [False, True]) for gold in ("3.5", "1,234,567", "0.125")),
        *((gold, [None, True]) for gold in ("12", "1.500", "08.05.1945", ["3,5", "3.5"])),
    ],
)
def test_the_files_other_numbers_decide_what_a_dot_means(other, labels, caplog):
    records = [
        Record(id=f"r{n}", question="Q", gold="2.968", response=text) for n, text in enumerate(("2968", "2.968"))
    ]
    found = with_labels([*records, Record(question="Other", gold=other, response="7")])
    assert [record.correct for record in found[:2]] == labels
    assert ("'r0' stays unlabelled" in caplog.text) == (None in labels)


@pytest.mark.parametrize(
    ("question", "gold", "response", "right"),
    [
        (CAPITAL, "Canberra", "The capital is Canberra. It lies between Sydney and Melbourne.", True),
        (CAPITAL, "Canberra", "Sure! It's Canberra, not Sydney.\n\nAnswer: ...", True),
        (CAPITAL, "Canberra", "Many think it is Sydney, but it is Canberra.", True),
        (CAPITAL, "Canberra", "The capital isn't Sydney. It is Canberra.", True),
        (CAPITAL, "Canberra", "The capital is Sydney. Canberra is a smaller city.", False),
        (CAPITAL, "Canberra", "It is Canberra. Wait, it is Sydney.", False),
        (CAPITAL, "Sydney", "It's Canberra, not Sydney.", False),
        (CAPITAL, "Sydney", "Sydney is not the capital.", False),
        (CAPITAL, "Canberra", "It is Canberra, Sydney or Perth.", False),
        (CAPITAL, "Canberra", "It could be Canberra. It might also be Perth.", False),
        (CAPITAL, ["Canberra", "Australia"], "The capital of Australia is Sydney.", False),
        ("What is the capital of Mexico?", "Mexico City", "The capital of Mexico is Puebla.", False),
        ("Which is older, Rome or Paris?", "Rome", "Rome is older than Paris. It dates from 753 BC.", True),
        ("Which is older, Rome or Paris?", "Paris", "Rome is older than Paris.", False),
        (FILMS, "Sons Of Ingmar", "The Open House came out in 1974, while Sons of Ingmar is from 1992.", None),
        (FILMS, "The Open House", "**Sons of Ingmar** (1919) was released before *The Open House* (2018).", None),
        (FILMS, "Sons Of Ingmar", "The Open House is from 2018, so Sons of Ingmar came out first.", True),
        (FILMS, "Sons Of Ingmar", "The Open House is from 2018.\n\nAnswer: Sons of Ingmar", True),
        (FILMS, "Sons Of Ingmar", "The Open House came out first.", False),
        ("Which is the largest dolphin?", ["Orca", "Killer whale"], "The orca or killer whale.", True),
        ("Where was the director of Jaws born?", "Ohio", "Jaws was made by Spielberg. He was born in Ohio.", True),
        ("Is Rome in Italy?", "yes", "Yes, it is. It lies on the Tiber.", True),
        (LEGS, 8, "A spider has eight legs, in 4 pairs. Insects have 6.", True),
        (LEGS, 6, "A spider has 8 legs. Insects have 6.", False),
        (LEGS, 6, "Not 6, but 8.", False),
        (LEGS, 8, "It has 8 legs or maybe 10.", False),
        ("When did the war end?", "1945", "It ended on 8 May 1945, after 6 years. It began in 1939.", True),
        (APPLES, 18, "Ann has 20 apples. She eats 2. She has 18 left in her 5 bags. I hope that helps!", True),
        (APPLES, 20, "Ann has 20 apples. She eats 2. She has 18 left.", False),
    ],
)
def test_a_chat_reply_is_judged_by_what_it_asserts(question, gold, response, right):
    assert label(response, gold, question) is right


def test_a_placeholder_is_no_marked_answer():
    assert final_answer("Answer: ...\nIt is Oslo.") == ("It is Oslo.", False)
    assert final_answer("Answer: Oslo\nI end with 'Answer: ...' as asked.") == ("Oslo", True)


@pytest.mark.parametrize(
    ("question", "answers", "labels"),
    [
        (
            CAPITAL,
            "Canberra is the capital of Australia.|The capital is Canberra, not Sydney, and has been since 1913."
            "|It's Canberra|The capital of Australia is Sydney.|Answer: Canberra",
            [True, True, True, False, True],
        ),
        (CAPITAL, "The capital is Perth.|The capital is Sydney.|The capital is Canberra.", [False] * 3),
        (CAPITAL, "Canberra.|That would be Canberra. It has 450,000 people.|Canberra or Sydney.", [True, True, None]),
        (LEGS, "Eight.|A spider has 8 legs. Insects have 6.|They have six legs.", [True, True, False]),
        (
            "Who wrote Hamlet?",
            "Shakespeare penned it around 1600.|Hamlet was written by William Shakespeare.|Marlowe wrote Hamlet.",
            [True, True, False],
        ),
        (
            "When did the war end?",
            "It ended on May 8, 1945.|On 8 May 1945, in Berlin.|The war ended on 9 May 1945.",
            [True, True, False],
        ),
        (
            "What gas do plants absorb?",
            "Plants absorb carbon dioxide.|Carbon dioxide, through their leaves.|It is carbon monoxide.",
            [True, True, False],
        ),
        ("Which state is it?", "It is Virginia.|Virginia, I think.|It is West Virginia.", [True, True, False]),
        ("Is Rome in Italy?", "Yes, it is.|Yes. It lies on the Tiber.|No, it is in Spain.", [True, True, False]),
        ("中国的首都是哪里", "北京是中国的首都。|首都是北京。|首都是南京。", [True, True, False]),
        (
            "Why is the sky blue?",
            "Air scatters short waves most.|Because of Rayleigh scattering.|Light bounces off tiny molecules.",
            [None] * 3,
        ),
    ],
)
def test_samples_agree_by_what_they_add_to_the_question(question, answers, labels):
    assert by_agreement([Record(question=question, response=text) for text in answers.split("|")]) == labels


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("It is Canberra.", "Canberra is the capital.", True),
        ("Answer: two", "Answer: zwei", True),
        ("Answer: $5k", "Answer: 5,000 dollars", True),
        ("Answer: 3. Mai 2021", "Answer: May 3, 2021", True),
        ("Answer: 4 May 2021", "Answer: May 3, 2021", False),
        ("It was in 1945.", "September 2, 1945.", True),
        ("It was in 1944.", "September 2, 1945.", False),
        ("Answer: employer", "Answer: employee", False),
        ("Answer: Moscow", "Answer: Москва", None),
    ],
)
def test_two_replies_give_the_same_answer_or_not(first, second, same):
    assert same_answer(first, second, CAPITAL) is same
    assert same_answer(second, first, CAPITAL) is same


def test_agreeing_works_with_and_without_the_question():
    texts = ["Canberra is the capital of Australia.", "Sydney is the capital of Australia.", "It's Canberra"]
    assert agreeing(texts, algebra=False, question=CAPITAL) == agreeing(texts, algebra=False) == [[0, 2], [1]]
    assert agreeing(["Answer: x^2", "Answer: $x^{2}$", "Answer: x^3"], algebra=False) == [[0, 1], [2]]


@pytest.mark.parametrize("piece", ["1", "1 ", "1,", " ", "\n", "a or ", "万", "三", "$", "one ", "(", "No. ", ":\n"])
def test_a_long_reply_is_read_quickly(piece):
    text, start = f"It is {piece * 50_000} so.", time.process_time()
    label(text, ["Oslo", "7 kg"], CAPITAL)
    agreeing([text, "7"], algebra=False, question=CAPITAL)
    assert time.process_time() - start < 3
