// Figures that enlarge, tables that say when they scroll, and links that open folds.
(() => {
  const LONG_TEXT = 40; // characters, beyond which a cell holds a sentence

  const create = (tag, properties) => Object.assign(document.createElement(tag), properties);

  function enlargeFigures(article) {
    const dialog = create("dialog", { className: "enlarged", ariaLabel: "The figure, enlarged" });
    const view = create("div", { tabIndex: 0 });
    dialog.append(create("button", { type: "button", textContent: "Close" }), view);
    dialog.addEventListener("click", () => dialog.close());
    document.body.append(dialog);

    for (const image of article.querySelectorAll(":is(figure, .cell_output) img:not(a img)")) {
      const button = create("button", { type: "button", className: "enlarge", textContent: "Enlarge" });
      const open = () => {
        // As large as the screen, or larger where that would gain little, as on a phone.
        const filling = 0.9 * Math.min(innerWidth, (innerHeight * image.width) / image.height);
        const width = Math.max(filling, 1.6 * image.width);
        view.replaceChildren(create("img", { src: image.src, alt: image.alt, width }));
        dialog.showModal();
        view.scrollTo(0, 0);
      };
      image.classList.add("enlarges");
      for (const each of [image, button]) each.addEventListener("click", open);
      const caption = image.closest("figure")?.querySelector("figcaption");
      if (caption) caption.append(" ", button);
      else image.after(button);
    }
  }

  function scrollTables(article) {
    const watcher = new ResizeObserver((changes) => {
      for (const { target } of changes) {
        const box = target.closest(".scrolls");
        const scrolls = box.scrollWidth > box.clientWidth + 1;
        box.previousElementSibling.hidden = !scrolls;
        box.tabIndex = scrolls ? 0 : -1;
      }
    });

    for (const table of article.querySelectorAll("table")) {
      let box = table.closest(".scrolls, .pst-scrollable-table-container");
      if (!box) {
        table.before((box = create("div")));
        box.append(table);
      }
      box.classList.add("scrolls");
      box.before(create("p", { className: "scroll-cue", textContent: "Scroll sideways for more →", hidden: true }));
      for (const cell of table.querySelectorAll("td:not(:first-child)")) {
        if (cell.textContent.length > LONG_TEXT && !cell.querySelector("br")) cell.classList.add("sentence");
      }
      for (const each of [box, table]) watcher.observe(each);
    }
  }

  function reveal(hash) {
    const target = document.getElementById(decodeURIComponent(hash.slice(1)));
    let fold;
    while ((fold = target?.closest("details:not([open])"))) fold.open = true;
    if (target?.closest("details")) target.scrollIntoView({ behavior: "instant" });
  }

  // Sphinx cuts each search result's extract from the page itself.
  function quoteNoFoldedCode() {
    const toText = Search.htmlToText;
    const folds = /<details class="admonition hide.*?<\/details>/gs;
    Search.htmlToText = (html, anchor) => toText(html.replace(folds, ""), anchor);
  }

  addEventListener("DOMContentLoaded", () => {
    if (typeof Search !== "undefined") quoteNoFoldedCode();
    const article = document.querySelector("article.bd-article");
    if (!article) return;
    enlargeFigures(article);
    scrollTables(article);
    // A second click on the same link changes no hash.
    article.addEventListener("click", ({ target }) => reveal(target.closest("a[href^='#']")?.hash ?? ""));
  });
  for (const event of ["load", "hashchange"]) addEventListener(event, () => reveal(location.hash));
})();
