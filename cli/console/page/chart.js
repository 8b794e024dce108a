// Decisions of the last five minutes, as stacked bars and totals.
import {byId, clockTime, number} from './dom.js';

const verdicts = ['allow', 'error', 'deny'];
const barTime = 5000;
const bars = 60;
const height = 100;

const counts = new Map();
// The time before which the page has not seen the log; null until the first record.
let knownFrom = null;
let drawn = '';

export function count(record) {
  const time = Date.parse(record.time);
  if (knownFrom === null) knownFrom = record.seq === 0 ? 0 : time;
  const bar = Math.floor(time / barTime);
  if (record.type !== 'decision' || bar <= Date.now() / barTime - bars - 1) return;
  if (!counts.has(bar)) counts.set(bar, {allow: 0, error: 0, deny: 0});
  counts.get(bar)[record.verdict] += record.count || 1;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find(step => step * unit >= value);
}

function stack(x, start, tally, top) {
  const words = `${clockTime(start)}: ${tally.allow} allowed, ${tally.deny} denied, ${tally.error} failed`;
  const group = shape('g', {}, shape('title', {}, words));
  let y = height;
  for (const verdict of verdicts.filter(name => tally[name] > 0)) {
    // One denial among thousands must still show.
    const size = Math.max(1.5, tally[verdict] / top * height);
    y -= size;
    group.append(shape('rect', {class: verdict, x: x + 0.14, width: 0.72, y, height: size}));
  }
  return group;
}

export function drawChart() {
  const first = Math.floor(Date.now() / barTime) - bars + 1;
  for (const bar of counts.keys()) {
    if (bar < first) counts.delete(bar);
  }
  const shown = [...counts].filter(([bar]) => bar < first + bars);
  const state = JSON.stringify([first, knownFrom, shown]);
  if (state === drawn) return;
  drawn = state;

  for (const verdict of verdicts) {
    byId(`${verdict}-count`).textContent = number(shown.reduce((sum, [, tally]) => sum + tally[verdict], 0));
  }
  const top = roundUp(Math.max(4, ...shown.map(([, tally]) => tally.allow + tally.error + tally.deny)));
  const unknown = Math.min(bars, Math.max(0, knownFrom / barTime - first));
  const note = unknown > 0 ? ` · counted since ${clockTime(knownFrom)}` : '';
  byId('scale').textContent = `${number(top)} decisions in 5 s${note}`;
  byId('chart').setAttribute('viewBox', `0 0 ${bars} ${height}`);
  byId('chart').replaceChildren(
    shape('rect', {class: 'unknown', width: unknown, height}),
    ...[0, height / 2, height].map(y => shape('line', {x2: bars, y1: y, y2: y})),
    ...shown.map(([bar, tally]) => stack(bar - first, bar * barTime, tally, top)));
}
