// The latest decisions, with their filters, and the latest alerts.
import {byId, clockTime, element, number, visible} from './dom.js';

// Kept for each verdict apart, so that a flood of allows does not push the denials out.
const keptOfEach = 2000;
const rowsShown = 100;
const alertsShown = 3;

const kept = {allow: [], deny: [], error: []};
let frozen = null;
let verdict = '';
let stale = true;

// A gateway's DNS query has no port.
const port = record => (record.port ? `:${record.port}` : '');
const destination = record => `${record.host || ''}${port(record)}`;

export function addDecision(record) {
  const records = kept[record.verdict];
  records.push(record);
  if (records.length >= 2 * keptOfEach) records.splice(0, keptOfEach);
  stale = stale || !frozen;
}

export function addAlert(record) {
  const list = byId('alerts');
  list.prepend(element('li',
    element('div.row', element('strong.clip', record.task || 'hallpass'), element('span.pill.deny', record.when),
      element('span.soft.push', [record.action, record.shippedBy, clockTime(record.time)].filter(Boolean).join(' · '))),
    element('div.soft.clip', record.detail || '')));
  list.firstChild.title = visible(record.detail || '');
  if (list.children.length > alertsShown) list.lastChild.remove();
  byId('alerts-card').hidden = false;
}

// Each node counts its own records.
const latestFirst = (a, b) => Number(a.time < b.time) - Number(a.time > b.time) || b.seq - a.seq;

// Clients retry a denial several times, so a run of equal decisions is one row.
function selectRows() {
  const words = byId('search').value.toLowerCase().split(/\s+/);
  const rows = [];
  for (const record of (frozen || Object.values(kept).flat()).sort(latestFirst)) {
    const text = [record.shippedBy, record.task, record.root_task, destination(record), record.path, record.reason]
      .join(' ');
    if ((verdict && record.verdict !== verdict) || !words.every(word => text.toLowerCase().includes(word))) continue;
    if (rows.length === 0 || rows[rows.length - 1].text !== text) {
      if (rows.length === rowsShown) break;
      rows.push({record, text, times: 0});
    }
    rows[rows.length - 1].times += record.count || 1;
  }
  return rows;
}

function row({record, times}) {
  const made = element('tr',
    element('td.soft', clockTime(record.time)),
    'shippedBy' in record && element('td.clip.soft', record.shippedBy),
    element('td.clip', record.task || element('span.soft', 'no task')),
    element('td.clip.mono', record.host || '', element('span.soft', record.host ? port(record) : record.client,
      record.path || '')),
    element('td.clip', element(`span.pill.${record.verdict}`, record.reason),
      times > 1 && element('span.soft', ` ×${number(times)}`)));
  made.title = visible(`${destination(record)}${record.path || ''} from ${record.client}, decision ${record.id}`);
  return made;
}

export function drawFeed() {
  if (!stale) return;
  stale = false;
  const rows = selectRows();
  byId('feed').replaceChildren(...rows.map(row));
  byId('no-decisions').hidden = rows.length > 0;
}

function redraw() {
  stale = true;
  drawFeed();
}

byId('search').addEventListener('input', redraw);

for (const choice of byId('verdicts').children) {
  choice.addEventListener('click', () => {
    verdict = choice.value;
    for (const other of byId('verdicts').children) other.setAttribute('aria-pressed', other === choice);
    redraw();
  });
}

byId('pause').addEventListener('click', () => {
  frozen = frozen ? null : Object.values(kept).flat();
  byId('pause').setAttribute('aria-pressed', frozen !== null);
  byId('pause').textContent = frozen ? 'Paused' : 'Pause';
  redraw();
});
