// Measurements of a rendered page, for tests/chromium.py.
() => {
  const computeLuminance = (colour) => {
    const [red, green, blue] = colour.match(/[\d.]+/g).map((channel) => {
      const value = channel / 255;
      return value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
    });
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const computeContrast = (...colours) => {
    const [first, second] = colours.map((colour) => computeLuminance(colour) + 0.05);
    return Math.max(first / second, second / first);
  };
  const findBackground = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? findBackground(element.parentElement) : colour;
  };
  const hasOwnText = (element) =>
    [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  const measureText = (element, colour, background) => ({
    text: element.textContent.slice(0, 40),
    contrast: computeContrast(colour, background),
  });

  for (const details of document.querySelectorAll("details")) details.open = true;
  const pageTexts = [...document.querySelectorAll("body *:not(style)")]
    .filter(hasOwnText)
    .map((element) => measureText(element, getComputedStyle(element).color, findBackground(element)));

  // The content of an <img> is inaccessible, so each SVG is laid out again at the image's size.
  const host = document.body.appendChild(document.createElement("div"));
  const root = host.attachShadow({ mode: "open" });
  const figureTexts = [];
  for (const image of [...document.images].filter((image) => image.checkVisibility())) {
    const bytes = Uint8Array.fromBase64(image.src.split(",")[1]);
    const source = new DOMParser().parseFromString(new TextDecoder().decode(bytes), "image/svg+xml");
    const svg = source.documentElement;
    root.replaceChildren(svg);
    Object.assign(svg.style, { width: `${image.width}px`, height: `${image.height}px` });
    const frame = svg.getBoundingClientRect();
    const background = getComputedStyle(svg.querySelector("#patch_1 path")).fill;
    for (const element of [...svg.querySelectorAll("text, tspan")].filter(hasOwnText)) {
      const style = getComputedStyle(element);
      const { a, b } = element.getScreenCTM();
      const box = element.getBoundingClientRect();
      figureTexts.push({
        ...measureText(element, style.fill, background),
        figure: image.alt,
        size: parseFloat(style.fontSize) * Math.hypot(a, b),
        // The box includes the line spacing, which is up to 3 px larger than the glyphs.
        isClipped:
          Math.max(
            frame.left - box.left,
            box.right - frame.right,
            frame.top - box.top,
            box.bottom - frame.bottom,
          ) > 3,
      });
    }
  }
  host.remove();

  const tables = [...document.querySelectorAll(".scroll")];
  return {
    pageTexts,
    figureTexts,
    backgroundLuminance: computeLuminance(findBackground(document.body)),
    overflowingTables: tables
      .filter((table) => table.scrollWidth > table.clientWidth + 1)
      .map((table) => table.innerText.slice(0, 60)),
  };
};
