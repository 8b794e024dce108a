// Node's own fetch ignores the proxy variables. Requiring this makes it, and so every SDK, follow them.
const {EnvHttpProxyAgent, setGlobalDispatcher} = require('undici');

setGlobalDispatcher(new EnvHttpProxyAgent());
