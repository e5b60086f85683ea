"""The contract that import-linter lacks, which pyproject.toml names."""

from importlinter import Contract, ContractCheck, output


class PrivateFiles(Contract):
    """A module whose name starts with an underscore is imported only inside its own package."""

    def check(self, graph, verbose):
        intrusions = [
            f"{importer} -> {module}"
            for module in sorted(graph.modules)
            if module.startswith("fastrl.") and "._" in module
            for importer in graph.find_modules_that_directly_import(module)
            if not f"{importer}.".startswith(module[: module.rindex("._") + 1])
        ]
        return ContractCheck(kept=not intrusions, metadata={"intrusions": intrusions})

    def render_broken_contract(self, check):
        for intrusion in check.metadata["intrusions"]:
            output.print_error(intrusion)
