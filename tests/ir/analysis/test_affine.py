import itertools
import random

from pykern.ir.analysis.affine import Affine, Fact, Prover, Unknown

SPAN = range(-3, 5)


def value(form, point):
    return form.constant + sum(factor * point[unknown] for unknown, factor in form.terms.items())


def test_what_is_proved_holds_at_every_point():
    draw, proved, true = random.Random(0), 0, 0
    for _ in range(600):
        unknowns = [Unknown(None) for _ in range(3)]

        def form(among=unknowns):
            chosen = draw.sample(among, draw.randint(1, 2))
            return Affine(
                {unknown: draw.choice((1, -1, 1, -1, 2, -3)) for unknown in chosen}, draw.randint(-3, 4)
            )

        assumed, goal = [form() for _ in range(3)], form()
        fact = Fact(form(unknowns[:2]) + Affine({unknowns[2]: draw.choice((1, -2))}), [form(unknowns[:2])])
        unknowns[2].facts = [fact]
        points = [dict(zip(unknowns, numbers)) for numbers in itertools.product(SPAN, repeat=3)]
        points = [point for point in points if all(value(natural, point) >= 0 for natural in assumed)]
        points = [
            point for point in points if value(fact.natural, point) >= 0 or value(fact.given[0], point) < 0
        ]
        holds = all(value(goal, point) >= 0 for point in points)
        is_proved = Prover(lambda _: (SPAN[0], SPAN[-1])).is_natural(goal, assumed)
        assert holds or not is_proved
        proved, true = proved + bool(is_proved and points), true + bool(holds and points)
    assert proved > 0.7 * true > 40
