// graphql-js behind a pipe: each line is a request, and gets a line back. See graphql_origin.py.
const graphql = require('graphql');

const fields = ['open', 'merge', 'query', 'on'];
const members = fields.map((name) => `${name}(repo: String, input: In): Thing`).join(' ');
const schema = graphql.buildSchema(`input In { repo: String, list: [Int] } type Thing { id: ID, merge: ID }
                                    type Query { ${members} } type Mutation { ${members} }`);

// Without validation, as the most lenient server would.
function execute({ query, variables, operationName }) {
  const ran = [];
  const resolve = (args, _, info) => {
    ran.push([`graphql:${info.operation.operation}=${info.fieldName}`, args]);
    return {};
  };
  const rootValue = Object.fromEntries(fields.map((name) => [name, resolve]));
  graphql.executeSync({ schema, document: graphql.parse(query), rootValue, variableValues: variables, operationName });
  return ran;
}

// Takes what a query selects from `data`, with no schema.
function select({ query, data }) {
  const { definitions } = graphql.parse(query);
  const pick = (node, value) => {
    if (value === undefined || value === null) return null;
    if (Array.isArray(value)) return value.map((item) => pick(node, item));
    if (!node.selectionSet) return value;
    return Object.assign({}, ...node.selectionSet.selections.map((part) => {
      if (part.kind === 'Field') return { [(part.alias || part.name).value]: pick(part, value[part.name.value]) };
      const isNamed = (one) => one.name && one.name.value === part.name.value;
      const fragment = part.name ? definitions.find(isNamed) : part;
      const type = fragment.typeCondition.name.value;
      return type === (value.__typename || type) ? pick(fragment, value) : {};
    }));
  };
  return pick(definitions.find((one) => one.operation), data);
}

require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
  const request = JSON.parse(line);
  try {
    console.log(JSON.stringify({ data: request.data ? select(request) : execute(request) }));
  } catch (error) {
    console.log(JSON.stringify({ errors: [{ message: error.message }] }));
  }
});
