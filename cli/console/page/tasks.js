// Live grants as trees of delegation, and the requests that wait for an operator.
import {button, byId, confirmed, element, number, timeLeft} from './dom.js';

const tasksShown = 200;
const rulesShown = 100;
const aWhile = '10m';

const unfolded = new Set();

function countdown(kind, until) {
  const made = element(`span.${kind}`, timeLeft(until));
  made.dataset.until = until;
  return made;
}

function fill(meter) {
  const [start, end] = [meter.dataset.start, meter.dataset.end].map(Date.parse);
  const share = Math.min(1, Math.max(0, (end - Date.now()) / (end - start)));
  meter.style.setProperty('--share', `${(100 * share).toFixed(1)}%`);
  meter.classList.toggle('warn', share < 0.2);
}

export function tick() {
  for (const span of document.querySelectorAll('[data-until]')) span.textContent = timeLeft(span.dataset.until);
  document.querySelectorAll('.meter').forEach(fill);
}

const labels = grant => Object.entries(grant.labels).map(pair => pair.join('='));

// Each grant after its parent, with its depth and whether a suspended ancestor holds it.
// A family that is suspended comes first, then the newest.
function inTreeOrder(grants) {
  const children = new Map(grants.map(grant => [grant.id, []]));
  const roots = [];
  for (const grant of grants) (children.get(grant.parent) || roots).push(grant);
  const order = (a, b) =>
    (b.state === 'suspended') - (a.state === 'suspended') || Date.parse(b.created_at) - Date.parse(a.created_at);
  const family = (grant, depth, held) => [{grant, depth, held}, ...children.get(grant.id).sort(order)
    .flatMap(child => family(child, depth + 1, held || grant.state === 'suspended'))];
  return roots.sort(order).map(root => family(root, 0, false));
}

function terms(grant) {
  const rules = grant.allow.map(entry => entry.rule);
  const facts = [grant.id, `by ${grant.issued_by}`, ...labels(grant)];
  const made = element('details',
    element('summary.soft.clip', rules.slice(0, 5).join(', ') || 'reaches nothing'),
    element('div.rules', ...rules.slice(0, rulesShown).map(rule => element('code', rule)),
      rules.length > rulesShown && element('span.soft', `and ${number(rules.length - rulesShown)} more`)),
    element('div.rules.soft', ...facts.map(text => element('code', text))));
  made.open = unfolded.has(grant.id);
  made.addEventListener('toggle', () => (made.open ? unfolded.add(grant.id) : unfolded.delete(grant.id)));
  return made;
}

function taskRow({grant, depth, held}, act) {
  const path = `/v1/grants/${encodeURIComponent(grant.id)}`;
  const suspended = grant.state === 'suspended';
  const revoke = async () => {
    const warning = element('p', `This ends ${grant.id} and all that it has delegated, and cuts their connections. `,
      'It cannot be undone.');
    if (await confirmed(`Revoke ${grant.task}?`, [warning], 'Revoke', 'danger')) act('DELETE', path);
  };
  const meter = element('span.meter.allow');
  Object.assign(meter.dataset, {start: grant.created_at, end: grant.expires_at});
  fill(meter);
  const made = element(depth > 0 ? 'li.child' : 'li',
    element('div.row', element('strong.clip', grant.task),
      (suspended || held) && element('span.pill.deny', suspended ? 'suspended' : 'held'),
      meter, countdown('soft.left', grant.expires_at)),
    element('div.row.upper', terms(grant),
      suspended ? button('small.resume', 'Resume', () => act('POST', `${path}/resume`))
        : button('small.suspend', 'Suspend', () => act('POST', `${path}/suspend`)),
      button('small.revoke', 'Revoke', revoke)));
  made.dataset.grant = grant.id;
  made.style.setProperty('--depth', depth);
  return made;
}

export function drawTasks({items, complete}, act) {
  const wanted = byId('task-search').value.trim().toLowerCase();
  const fits = ({grant}) => [grant.task, grant.id, ...labels(grant)].some(text => text.toLowerCase().includes(wanted));
  const rows = inTreeOrder(items).filter(family => family.some(fits)).flat();
  byId('tasks').replaceChildren(...rows.slice(0, tasksShown).map(row => taskRow(row, act)));
  byId('live-count').textContent = number(items.length) + (complete ? '' : '+');
  const notes = [
    rows.length === 0 && (wanted ? 'No task matches.' : 'No task has a live grant.'),
    rows.length > tasksShown && `${number(rows.length - tasksShown)} more; filter to find them.`,
    !complete && 'There are more grants than the console loads; hallpass grant list has them all.',
  ];
  byId('tasks-note').textContent = notes.filter(Boolean).join(' ');
}

const codes = texts => texts.map(text => element('code', text));
// A sub-agent picks its own name, so the task that answers for it is named too.
const origin = approval => (approval.grant === approval.root_grant ? '' : `as a sub-agent of ${approval.root_task}`);

// Every rule in full: this is what the operator agrees to.
function wished(approval) {
  const span = [`for ${approval.ttl}`, origin(approval)].filter(Boolean).join(', ');
  return [element('div.rules', ...codes(approval.allow), element('span.soft', span)),
    element('blockquote', approval.why)];
}

function excerpt({of, text, bytes, cut}) {
  return element('div.excerpt',
    element('span.soft', of), cut && element('span.pill.warn', `only a part of ${number(bytes)} bytes`),
    element('pre', text));
}

function heldRequest(approval) {
  const {method, host, port, path, actions, more_actions: more} = approval.request;
  const notes = [origin(approval),
    approval.arguments === null && `its arguments can be seen only at the node ${approval.node}`,
    approval.client_left && 'its client has left; an approval lets the next identical request pass'];
  return [element('div.rules.held', ...codes([`${method} ${host}:${port}${path || ''}`, ...actions]),
    more > 0 && element('span.pill.warn', `and ${number(more)} more actions`)),
  ...(approval.arguments || []).map(excerpt),
  ...notes.filter(Boolean).map(note => element('span.soft', note))];
}

function approvalRow(approval, act) {
  const path = `/v1/approvals/${encodeURIComponent(approval.id)}`;
  const asked = () => (approval.request ? heldRequest(approval) : wished(approval));
  const approve = async () => {
    const title = approval.request ? `Let this request of ${approval.task} pass?` : `Let ${approval.task} reach more?`;
    if (await confirmed(title, asked(), 'Approve', 'primary')) act('POST', `${path}/approve`);
  };
  const approveForAWhile = async () => {
    const body = [element('div.rules', ...codes(approval.rules), element('span.soft', `for ${aWhile}`)),
      element('p', 'Until then, all that these rules cover passes unasked, whatever its arguments.')];
    if (await confirmed(`Stop asking about this for ${approval.task}?`, body, 'Approve', 'primary')) {
      act('POST', `${path}/approve?for=${aWhile}`);
    }
  };
  return element('li',
    element('div.row', element('strong.clip', approval.task),
      element('span.soft.push', 'lapses in ', countdown('lapse', approval.expires_at))),
    ...asked(),
    element('div.row', button('primary.approve', 'Approve', approve),
      (approval.rules || []).length > 0 && button('approve-for', `For ${aWhile}`, approveForAWhile),
      button('reject', 'Reject', () => act('POST', `${path}/reject`))));
}

export function drawApprovals({items: pending}, act) {
  byId('approvals').replaceChildren(...pending.map(approval => approvalRow(approval, act)));
  byId('approval-count').textContent = number(pending.length);
  byId('approvals-card').hidden = pending.length === 0;
  document.title = `${pending.length > 0 ? `(${pending.length}) ` : ''}hallpass console`;
}
