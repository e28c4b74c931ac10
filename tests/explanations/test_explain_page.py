"""The HTML page of an episode, in a real browser."""

from pathlib import Path

from PIL import Image
from relay import HOSTILE, STEPS, BadlyNamed, by_the_wind

import whyrl


def test_page_navigates_offline_and_escapes_variable_names(page):
    from playwright.sync_api import expect

    explanation = whyrl.explain(
        by_the_wind, BadlyNamed, step=7, html="page.html", picture="7.png", progress=False
    )
    problems, address = [], Path("page.html").resolve().as_uri()

    for event in ("pageerror", "dialog"):
        page.on(event, lambda error: problems.append(error))
    page.on("request", lambda request: request.url == address or problems.append(request.url))
    page.goto(address)

    expect(page.locator("h2")).to_have_text(explanation.data["sentences"]["decision"][-1])
    expect(page.locator(".doubt")).to_contain_text("no better than a constant")
    assert page.locator("dt").first.text_content() == HOSTILE
    assert HOSTILE in page.locator("article li").first.text_content()
    assert (page.locator("main figure svg").count(), page.locator("img").count()) == (2, 1)
    assert page.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
    page.keyboard.press("ArrowRight")
    expect(page.locator("h2")).to_contain_text("At step 8,")
    page.locator("#step").fill(str(STEPS - 3))
    page.click("#play")
    expect(page.locator("h2")).to_contain_text(f"At step {STEPS - 1},")
    page.locator("[data-jump]").first.click()
    expect(page.locator("h2")).to_contain_text(f"At step {explanation.data['moments'][0]['step']},")

    assert problems == []
    assert Image.open("7.png").width > 700
