"""Runs a notebook in this same Python, whatever kernels are installed."""

import os
import sys
import tempfile
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode

from rubyperf_analysis.common.errors import RubyperfError
from rubyperf_analysis.common.regex import Regex

# Without the two flags, a polars.py among the captures would be imported.
_KERNEL = (sys.executable, "-P", "-m", "ipykernel", "--InteractiveShellApp.ignore_cwd=True")
_LONGEST_SOCKET_FOLDER = 80
"""The path of a Unix socket may have about 100 bytes."""
_COLOUR = Regex(r"\x1b\[[0-9;]*m")


class ExecutionError(RubyperfError):
    """A notebook did not run to its end."""


class _ThisPython(KernelSpecManager):
    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        return KernelSpec(argv=[*_KERNEL, "-f", "{connection_file}"], language="python")


def execute(notebook: NotebookNode, folder: Path) -> None:
    """Fill in the outputs, with `folder` as the working directory. No time or version is recorded."""
    with tempfile.TemporaryDirectory(prefix="rubyperf-") as private, tempfile.TemporaryFile() as log:
        client = NotebookClient(
            notebook, km=_make_manager(private), record_timing=False, coalesce_streams=True, shutdown_kernel="immediate"
        )
        # A profile of its own keeps out the user's start-up scripts, and keeps these cells out of their history.
        environment = {**os.environ, "IPYTHONDIR": private}
        try:
            # Cell by cell, because `client.execute` takes over Ctrl-C and then ends in a traceback.
            with client.setup_kernel(cwd=str(folder), env=environment, stdout=log, stderr=log, cleanup_kc=True):
                for index, cell in enumerate(notebook.cells):
                    client.execute_cell(cell, index, execution_count=client.code_cells_executed + 1)
        except CellExecutionError as error:
            cause = _COLOUR.sub("", f"{error.ename}: {error.evalue}").rstrip(".")
            raise ExecutionError(f"cell [{client.code_cells_executed}] failed with {cause}") from error
        except DeadKernelError as error:
            cause = f"Python died in cell [{client.code_cells_executed}], perhaps for lack of memory"
            raise ExecutionError(cause) from error
        except RuntimeError as error:
            log.seek(0)
            last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ExecutionError(f"Jupyter's kernel did not start ({last_words or error})") from error
    notebook.metadata["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}


def _make_manager(private: str) -> AsyncKernelManager:
    manager = AsyncKernelManager(kernel_spec_manager=_ThisPython(), connection_file=f"{private}/kernel.json")
    if os.name == "posix" and len(os.fsencode(private)) <= _LONGEST_SOCKET_FOLDER:
        manager.transport, manager.ip = "ipc", f"{private}/socket"
    else:
        manager.ip = "127.0.0.1"
    return manager
