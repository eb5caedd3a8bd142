"""One default fit, cold, to its summary: python -m benchmarks.fit CASE FOLDER [DEVICE]"""

import json
import sys
import time
from pathlib import Path


def covered(spans):
    """The seconds that some spans cover, counting overlaps once."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def main(name, folder, device="auto"):
    start = time.time()
    import jax

    from benchmarks.cases import CASES
    from pyjm.inference import sampler

    imported, compiling, anchoring, anchor = time.time(), [], [], sampler.anchor
    jax.monitoring.register_event_time_span_listener(lambda _, *span, **__: compiling.append(span))

    def timed_anchor(*arguments):
        began, target = time.time(), anchor(*arguments)
        anchoring.append((began, time.time()))
        return target

    sampler.anchor = timed_anchor
    fit = CASES[name].fit(Path(folder), device=device)
    print(fit.summary())

    run, before_sampling = fit._run, covered(compiling + anchoring)
    result = {
        "import": imported - start,
        "compile": covered(compiling),
        "anchor": before_sampling - covered(compiling),
        "sampling": run.seconds - before_sampling,
        "draws": run.chain_count * run.length,
        "ESS": run.diagnostics.ess_bulk.min(),
        "converged": fit.converged,
    }
    Path(folder, "pyjm.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
