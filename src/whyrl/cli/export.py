from typing import Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.output import CommandResult, format_table, run_command


def command(
    agent: Annotated[
        str, Argument(metavar="AGENT", help="A run folder, a policy file or zoo:NAME.", show_default=False)
    ],
    file: Annotated[str, Argument(metavar="FILE.onnx", help="Where to write.", show_default=False)],
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Write an agent as ONNX, from raw observation to action."""

    def work() -> CommandResult:
        from whyrl.exporting.onnx_export import export

        result, lines = export(agent, file, allow_import=allow_import), []
        for path, sides in result["files"].items():
            rows: list[tuple[str, ...]] = [
                (side[:-1], name, port["type"], f"[{', '.join(map(str, port['shape']))}]")
                for side, ports in sides.items()
                for name, port in ports.items()
            ]
            lines += [f"Wrote {path}", format_table(rows)]
        lines.append(
            f"In onnxruntime it agrees with the agent on {result['cases']} made-up observations, "
            f"to within {result['largest_error']:.1g}."
        )
        return CommandResult(result, "\n".join(lines))

    run_command(work, as_json=as_json)
