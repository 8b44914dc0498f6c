// Builds elements from model text. That text only ever becomes text nodes: nothing here parses markup.

const MATHML = "http://www.w3.org/1998/Math/MathML";
const MOST_FORMULAS = 200;
// Code, display maths, inline maths, bold. A price such as "$5 and $6" is not maths.
const PARTS = new RegExp(
  [
    /```[^\n`]{0,40}\n(?<block>[^]{0,20000}?)```/,
    /`(?<code>[^`\n]{1,2000})`/,
    /\$\$(?<dollars>[^]{1,2000}?)\$\$/,
    /\\\[(?<brackets>[^]{1,2000}?)\\\]/,
    /\\\((?<round>[^]{1,2000}?)\\\)/,
    /\$(?<inline>[^\s$](?:[^$\n]{0,2000}[^\s$])?)\$(?!\d)/,
    /\*\*(?<bold>[^*\n]{1,2000})\*\*/,
  ].map((part) => part.source).join("|"),
  "g",
);

export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// Formulas stay as they were written until `typeset` replaces them.
export function richText(text) {
  const element = make("div", "text");
  element.append(...parts(text));
  return element;
}

function* parts(text) {
  let done = 0;
  for (const match of text.matchAll(PARTS)) {
    const { block, code, dollars, brackets, round, inline, bold } = match.groups;
    yield text.slice(done, match.index);
    done = match.index + match[0].length;
    if (block !== undefined) yield make("pre", "", block);
    else if (code) yield make("code", "", code);
    else if (bold) yield make("strong", "", ...parts(bold));
    else {
      const formula = make("span", "tex", match[0]);
      formula.dataset.tex = dollars ?? brackets ?? round ?? inline;
      formula.dataset.display = dollars || brackets ? "block" : "inline";
      yield formula;
    }
  }
  yield text.slice(done);
}

export async function typeset(root, convert) {
  const formulas = [...root.querySelectorAll(".tex")];
  while (formulas.length) {
    const batch = formulas.splice(0, MOST_FORMULAS);
    const trees = await convert(batch.map((formula) => formula.dataset.tex));
    batch.forEach((formula, index) => {
      if (!trees[index]) return;
      const math = mathElement(trees[index]);
      math.setAttribute("display", formula.dataset.display);
      formula.replaceWith(math);
    });
  }
}

function mathElement(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes, children] = tree;
  const element = document.createElementNS(MATHML, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.map(mathElement));
  return element;
}
