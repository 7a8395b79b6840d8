// One count over time, as bars.

import { element, View } from "./dom.js";
import { number } from "./words.js";

/** Each of the `points` is `{label, value}`. */
export function plot({ title, meaning, tone }, points) {
  const values = points.map((point) => point.value);
  const most = Math.max(1, ...values);
  const bar = ({ label, value }) => {
    const made = element("div", [], { title: `${label}: ${number(value)}` });
    made.style.setProperty("--share", value / most);
    return made;
  };
  const axis = [0, Math.floor(points.length / 2), -1].map((index) => element("span", points.at(index).label));
  const total = number(values.reduce((sum, value) => sum + value, 0));
  const { root } = new View("plot", { title, meaning, total, most: number(most), bars: points.map(bar), axis });
  root.dataset.tone = tone;
  root.querySelector(".chart").ariaLabel = `${title} over time. The table below has the figures.`;
  return root;
}
