// Everything that reaches the page goes through here as text. Nothing is ever parsed as markup.

export const byId = id => document.getElementById(id);

// Control and direction characters could make one host or rule look like another.
export function visible(text) {
  return String(text).replace(/[\p{Cc}\p{Cf}\u2028\u2029]/gu, found => `\\u{${found.codePointAt(0).toString(16)}}`);
}

// element('td.clip.mono', 'text', child). Children that are null or false are left out.
export function element(kind, ...children) {
  const [tag, ...classes] = kind.split('.');
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const child of children) {
    if (child !== null && child !== false) made.append(child instanceof Node ? child : visible(child));
  }
  return made;
}

export function button(kind, label, action) {
  const made = element(`button.${kind}`, label);
  made.type = 'button';
  made.addEventListener('click', action);
  return made;
}

export const clockTime = time => new Date(time).toLocaleTimeString('en-GB');
export const number = value => value.toLocaleString('en-US');

export function timeLeft(until) {
  const seconds = Math.max(0, Math.floor((Date.parse(until) - Date.now()) / 1000));
  const two = value => String(value).padStart(2, '0');
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)}h ${two(Math.floor(seconds / 60) % 60)}m`;
  return seconds >= 60 ? `${Math.floor(seconds / 60)}m ${two(seconds % 60)}s` : `${seconds}s`;
}

// Resolves to whether the operator agreed. Lists move under the pointer, so the dialog names what is at stake.
export function confirmed(title, body, label, kind) {
  const dialog = byId('dialog');
  byId('dialog-title').textContent = visible(title);
  byId('dialog-body').replaceChildren(...body);
  Object.assign(byId('confirm'), {textContent: label, className: kind});
  dialog.showModal();
  return new Promise(resolve => {
    const answer = agreed => () => {
      dialog.close();
      resolve(agreed);
    };
    byId('confirm').onclick = answer(true);
    byId('cancel').onclick = dialog.oncancel = answer(false);
  });
}
