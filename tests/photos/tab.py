"""The labelling page as its user sees and works it."""

import re

from playwright.sync_api import expect

NAMES = ["002.Laysan_Albatross", "<img src=x onerror=alert(1)>", "Black Footed Albatross", "zebra"]
expect.set_options(timeout=60_000)


class Tab:
    def __init__(self, page):
        self.page, self.find = page, page.locator

    def saved(self):
        return self.shows("#status", re.compile("^Saved$"))

    def shows(self, selector, text):
        expect(self.find(selector)).to_contain_text(text)
        return self

    def keys(self, *presses):
        """A key by its name, or in a list some text to type."""
        for press in presses:
            keyboard = self.page.keyboard
            keyboard.type(*press) if isinstance(press, list) else keyboard.press(press)
        return self

    def click(self, title):
        self.page.get_by_role("button", name=title).first.click()
        return self

    def go(self, view):
        self.find(f"[data-view={view}]").click()
        return self

    def open(self, section):
        return self.go("photos").keys("/", [section], "Enter").shows("#section-title", section)

    def sections(self):
        """The size of each class and group, once all is saved."""
        self.saved().go("photos")
        read = "all => all.map((one) => [one.title, Number(one.lastChild.textContent)])"
        return dict(self.find("#sections button").evaluate_all(read))

    def asked(self):
        """The file name of the photo in question, once it has arrived."""
        image = self.find(".asked:visible")
        expect(image).to_have_js_property("naturalWidth", 48)
        return image.get_attribute("alt")

    def cursor(self):
        return self.find(".tile.cursor img").get_attribute("alt")

    def answer(self):
        """Answers truthfully, by its number if the class is offered."""
        name = NAMES[int(self.asked()[0])]
        offered = self.find(".answer:visible bdi").all_inner_texts()
        if name in offered:
            return self.keys(str(offered.index(name) + 1), "Enter")
        return self.keys([name], "Enter")

    def write(self):
        self.go("finish").click("Show the plan").click("Write these")
        return self.shows("#written", "Done.")
