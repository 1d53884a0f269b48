"""For the benchmarks that know only Point and Car."""

from fastc3po_envs import Task, load_task


def navigation_task(name: str) -> Task:
    if not isinstance(task := load_task(name), Task):
        raise SystemExit(f"This measures Point and Car. For {name}, see bench.locomotion.")
    return task
