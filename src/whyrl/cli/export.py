"""`whyrl export`: write a policy as ONNX."""

from typing import Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.output import CommandResult, format_table


def command(
    agent: Annotated[
        str, Argument(metavar="AGENT", help="A run folder, a policy file or zoo:NAME.", show_default=False)
    ],
    file: Annotated[str, Argument(metavar="FILE.onnx", help="The file to write.", show_default=False)],
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Export a policy to ONNX, from raw observation to action."""
    from whyrl.exporting.onnx_export import export

    result = export(agent, file, allow_import=allow_import)
    lines = []
    for path, signature in result["files"].items():
        rows = []
        for direction, tensors in signature.items():  # "inputs" and "outputs"
            for name, tensor in tensors.items():
                shape = ", ".join(map(str, tensor["shape"]))
                rows.append((direction.removesuffix("s"), name, tensor["type"], f"[{shape}]"))
        lines += [f"Wrote {path}", format_table(rows)]
    lines.append(
        f"In onnxruntime it agrees with the agent on {result['cases']} random observations, "
        f"to within {result['largest_error']:.1g}."
    )
    lines.append(f"The policy's fingerprint is {result['fingerprint']}.")
    return CommandResult(result, "\n".join(lines))
