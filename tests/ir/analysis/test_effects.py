"""Effects, definitions and assignment, against what the items really do."""

import random

from pykern.ir import nodes, walk
from pykern.ir.analysis.assignment import unassigned_reads
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.effects import effects_of
from pykern.transforms.ssa import into_ssa
from tests.ir import programs


def test_every_access_that_happens_is_listed_and_no_other_memory():
    for seed in range(60):
        generator = programs.Generator(seed)
        kernel = generator.kernel()
        effects = effects_of(kernel.body)
        assert set(effects.reads) <= {generator.source} and set(effects.writes) == {generator.output}
        for item in programs.items(kernel):
            assert item.loaded <= set(effects.reads)
            stores = {statement for statement, *_ in item.steps if isinstance(statement, nodes.Store)}
            assert stores <= set(effects.writes[generator.output])


def test_a_value_changes_only_at_its_definitions_and_is_needed_only_at_its_uses():
    for seed in range(40):
        kernel = programs.draw(seed)
        into_ssa(kernel)
        definitions = Definitions(kernel.body)
        for item in programs.items(kernel, programs.LAUNCHES[1:2]):
            for (statement, _, before), (_, _, after) in zip(item.steps, item.steps[1:]):
                for variable in (variable for variable in after if after[variable] != before.get(variable)):
                    sources = [source for source, _ in definitions.of[variable]]
                    assert statement in sources or isinstance(sources[0], nodes.For)
                used = {
                    name: number for name, number in before.items() if statement in definitions.uses[name]
                }
                assert all(item.value(part, used) == item.value(part, before) for part in statement.operands)


def test_a_read_that_fails_in_some_run_is_found():
    failures = 0
    for seed in range(150):
        kernel = programs.draw(seed)
        assert not unassigned_reads(kernel)
        places = [(block, item) for block in walk.blocks(kernel.body) for item in block]
        block, dropped = random.Random(seed).choice(
            [place for place in places if isinstance(place[1], nodes.Assign)]
        )
        block.remove(dropped)
        try:
            programs.items(kernel)
        except KeyError as error:
            assert error.args[0] in unassigned_reads(kernel), seed
            failures += 1
    assert failures > 20
