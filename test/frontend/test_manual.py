import subprocess
import sys
from pathlib import Path


def test_the_page_of_operators_is_up_to_date():
    script = Path(__file__).parents[2] / "scripts" / "document_operators.py"
    subprocess.run([sys.executable, script, "--check"], check=True)
