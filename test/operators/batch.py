"""Many runs in one process. Starting one takes longer than interpreting a sample does."""

import subprocess
import tempfile


class Batch:
    def __init__(self, fusec, folder):
        self.program, self.folder, self.process = fusec.with_name("fusec-batch"), folder, None

    def run(self, spec, *arguments):
        """As `fusec run` on a file with this text, in the folder."""
        if not self.process:
            self.errors, self.seen = tempfile.TemporaryFile("a+"), 0  # noqa: SIM115
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
            self.process = subprocess.Popen([self.program], cwd=self.folder, text=True, **pipes)
        (self.folder / "sample.fuse").unlink(missing_ok=True)
        (self.folder / "sample.fuse").write_text(spec)
        print("run", "sample.fuse", *arguments, sep="\t", file=self.process.stdin, flush=True)
        lines = []
        while (line := self.process.stdout.readline()) and not line.startswith("exit status "):
            lines.append(line)
        status = int(line.split()[-1]) if line else self.process.wait() or 255
        self.errors.seek(self.seen)
        done = subprocess.CompletedProcess(arguments, status, "".join(lines), self.errors.read())
        self.seen = self.errors.tell()
        if not line:
            self.close()
        return done

    def close(self):
        if process := self.process:
            self.process = None
            with process, self.errors:
                process.kill()
