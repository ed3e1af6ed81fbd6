"""Headless Chromium, for tests of pages."""

import os
import shutil
import subprocess

import pytest


def rendered(page, scratch):
    """The page's document after its scripts have run, and what it wrote to the console."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    options = (
        "--headless --disable-quic --no-first-run --disable-background-networking --disable-sync "
        "--disable-component-update --use-angle=swiftshader --enable-unsafe-swiftshader "
        "--enable-logging=stderr --virtual-time-budget=5000 --dump-dom"
    )
    flags = options.split()
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [program, *flags, f"--user-data-dir={scratch / 'profile'}", page.as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
    body = result.stdout[result.stdout.rindex("<body") :]
    return body, [line for line in result.stderr.splitlines() if ":CONSOLE" in line]
