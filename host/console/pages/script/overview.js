// The overview's page.

import { get, keepFresh } from "./api.js";
import { element, link, showPage, tab, tableRow, View } from "./dom.js";
import { plot } from "./plot.js";
import { number } from "./words.js";

const PERIODS = { 1: "24 hours", 7: "7 days", 30: "30 days" };

const SERIES = [
  {
    name: "duplicates_stopped",
    title: "Duplicates stopped",
    meaning: "Repeated calls that got the first one's outcome, and were not sent.",
    tone: "good",
  },
  {
    name: "recovered",
    title: "Writes recovered",
    meaning: "Writes in doubt that the guard found or finished, with no person.",
    tone: "info",
  },
  { name: "people_asked", title: "People asked", meaning: "Writes that a person had to decide about.", tone: "warn" },
];

const HOUR = new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "numeric", minute: "2-digit" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export async function showOverview(parameters) {
  const days = Object.keys(PERIODS).find((it) => it === parameters.get("days")) ?? "1";
  const periods = Object.entries(PERIODS).map(([it, label]) => tab(label, { page: "overview", days: it }, it === days));
  const view = new View("overview", { periods });
  const refresh = async () =>
    view.fill(contents(await get("overview", { hours: days * 24 }), days === "1" ? HOUR : DAY));
  await refresh();
  showPage(view, "Overview");
  keepFresh(refresh);
}

function contents({ hours, tools, loading }, format) {
  // The hours that have one label make one bar, so a day is the reader's own.
  const groups = [...Map.groupBy(hours, (hour) => format.format(hour.at))];
  const sum = (some, name) => some.reduce((total, hour) => total + hour[name], 0);
  const points = (name) => groups.map(([label, some]) => ({ label, value: sum(some, name) }));
  const toolRow = ({ server, tool, doubts, recovered }) => {
    const name = [link(tool, { server, tool }), element("span", server && ` on ${server}`, { className: "muted" })];
    return tableRow([name, number(doubts), number(recovered)]);
  };
  return {
    loading: loading && "The console is still reading the log, so the latest figures are missing.",
    plots: SERIES.map((series) => plot(series, points(series.name))),
    tools: tools.map(toolRow),
    noTools: tools.length === 0 && "No tool has left a write in doubt in this period.",
    figures: groups.map(([label, some]) => tableRow([label, ...SERIES.map(({ name }) => number(sum(some, name)))])),
  };
}
