const js = require("@eslint/js");

// Users' text must reach the document only as text nodes.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "write"];

module.exports = [
  js.configs.recommended,
  {
    rules: {
      // The type check knows the browser's names.
      "no-undef": "off",
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-eval": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property }))],
      "prefer-const": "error",
    },
  },
];
