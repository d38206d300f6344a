from random import Random

from support.elf_fuzzing import exercise, make_seeds, mutate


def test_damaged_files_are_refused_or_pruned_soundly(tmp_path):
    seeds = [path.read_bytes() for path in make_seeds(tmp_path / "seeds")]
    assert [exercise(seed, tmp_path) for seed in seeds] == [True, True, False, False]
    random = Random(0)
    pruned = [exercise(mutate(seed, random), tmp_path) for seed in seeds for _ in range(150)]
    assert 50 < sum(pruned) < 300, "the mutations should neither all miss nor all be fatal"
