// Added to a page by test_page.py: what a person would see and do there.
const failures = [];
addEventListener("error", (event) => failures.push(event.message));

const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const cells = (row) => [...row.children].map((cell) => cell.textContent);
const rows = () => all("#rows .row").map(cells);

function enter(selector, value) {
  one(selector).value = value;
  for (const name of ["input", "change"]) one(selector).dispatchEvent(new Event(name));
  return rows();
}

// Calls `look` once the page has loaded, and leaves only its answer in the document.
function report(look) {
  addEventListener("load", () => {
    let answer = null;
    try {
      answer = look();
    } catch (error) {
      failures.push(String(error));
    }
    document.documentElement.textContent = encodeURIComponent(JSON.stringify([failures, answer]));
  });
}
