import signal

import pytest

_CPU_SECONDS = 10


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def find_faults(in_fork):
    """find_faults(fault, cases) fails with all that fault(*case) says, for each (name, *case).

    They run in a child, so a crash or a hang fails one test, whose last line of output names it.
    """

    def give_up(*_):
        raise TimeoutError

    def verdicts(fault, cases):
        signal.signal(signal.SIGVTALRM, give_up)
        for name, *case in cases:
            print(name, flush=True)
            signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
            try:
                yield name, fault(*case)
            except Exception as error:
                yield name, f"raises {error!r}"

    def run(fault, cases):
        found = in_fork(lambda: [" ".join(pair) for pair in verdicts(fault, cases) if pair[1]])
        if found:
            pytest.fail("\n".join(found), pytrace=False)

    return run
