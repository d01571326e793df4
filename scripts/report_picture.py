"""Rewrites docs/report.png: the top of ResNet-18's report page, as Chromium shows it."""

import tempfile
from pathlib import Path

import torch
import torchvision
from headless_browser import headless_browser

import torch_opal as opal

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "report.png"


def resnet18_report() -> opal.Report:
    with opal.configure("default", values=False):
        model = torchvision.models.resnet18().eval().to("opal")
        image = torch.zeros(1, 3, 224, 224).to("opal")
        with torch.no_grad(), opal.profile(trace=True) as prof:
            model(image)
    return prof.report


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, headless_browser() as browser:
        page = Path(folder, "report.html")
        resnet18_report().save(page)
        browser.get(page.as_uri())
        PICTURE.write_bytes(browser.get_screenshot_as_png())
