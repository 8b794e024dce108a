// Calls a model through the SDK that is named, and prints what came of each call as one JSON object.
require('./proxied');
const {Anthropic} = require('@anthropic-ai/sdk');
const {OpenAI, toFile} = require('openai');

const messages = [{role: 'user', content: 'hi'}];
const picture = 'https://elsewhere.test/a.png';

async function lastOf(stream) {
  let last;
  for await (const event of await stream) last = event;
  return last;
}

function anthropic() {
  const client = new Anthropic({apiKey: 'made-up'});
  const call = {model: 'claude-small', max_tokens: 400, messages};
  const image = {type: 'image', source: {type: 'url', url: picture}};
  const batch = params =>
    client.messages.batches.create({requests: [{custom_id: 'a', params: call}, {custom_id: 'b', params}]});
  return {
    list: () => client.models.list(),
    count: () => client.messages.countTokens({model: call.model, messages}),
    plain: () => client.messages.create({...call, tools: [{type: 'bash_20250124', name: 'bash'}]}),
    stream: () => client.messages.stream(call).finalMessage(),
    batch: async () => client.messages.batches.retrieve((await batch(call)).id),
    other_model: () => client.messages.create({...call, model: 'claude-large'}),
    fetch: () =>
      lastOf(client.messages.create({...call, stream: true, tools: [{type: 'web_fetch_20250910', name: 'web_fetch'}]})),
    mcp: () => client.beta.messages.create({...call, mcp_servers: [{type: 'url', name: 'a', url: picture}]}),
    url_in_batch: () => batch({...call, messages: [{role: 'user', content: [image]}]}),
    too_long: () => client.messages.create({...call, max_tokens: 20000}),
  };
}

function openai() {
  const client = new OpenAI({apiKey: 'made-up'});
  const chat = {model: 'gpt-small', messages};
  const call = {model: 'gpt-small', input: 'hi'};
  const transcribe = async model =>
    client.audio.transcriptions.create({model, file: await toFile(Buffer.from('RIFF'), 'a.wav')});
  return {
    list: () => client.models.list(),
    chat: () => client.chat.completions.create(chat),
    chat_stream: () =>
      lastOf(client.chat.completions.create({...chat, stream: true, stream_options: {include_usage: true}})),
    silent_stream: () => lastOf(client.chat.completions.create({...chat, stream: true, max_completion_tokens: 400})),
    response: () => client.responses.create({...call, tools: [{type: 'function', name: 'f', parameters: {}}]}),
    response_stream: () => lastOf(client.responses.create({...call, stream: true})),
    audio: () => transcribe('gpt-small-transcribe'),
    other_model: () => transcribe('whisper-1'),
    search: () => client.responses.create({...call, tools: [{type: 'web_search'}]}),
    url: () =>
      client.responses.create({...call, input: [{role: 'user', content: [{type: 'input_image', image_url: picture}]}]}),
    file_batch: () => client.batches.create({input_file_id: 'f', endpoint: '/v1/responses', completion_window: '24h'}),
  };
}

(async () => {
  const report = {};
  for (const [name, step] of Object.entries({anthropic, openai}[process.argv[2]]())) {
    report[name] = await step().then(() => 'done', error => `${error.constructor.name}: ${error.message}`);
  }
  console.log(JSON.stringify(report));
})();
