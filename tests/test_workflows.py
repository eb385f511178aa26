import shutil
import subprocess

import pytest
from helpers import REPOSITORY


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_workflows_pass_actionlint():
    workflows = sorted((REPOSITORY / ".github" / "workflows").glob("*.yml"))
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert workflows and done.returncode == 0, done.stdout + done.stderr
