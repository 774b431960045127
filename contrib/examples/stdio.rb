# mwpool serve --stdio 'echo,add,count=ruby stdio.rb'
require "json"
$stdout.sync = true # or Ruby would hold the answers back

def say(**message) = puts(JSON.generate({ jsonrpc: "2.0", **message }))

METHODS = {
  "echo" => ->(_id, value) { value },
  "add" => ->(_id, a, b) { [a, b].all?(Numeric) ? a + b : raise(ArgumentError, "add takes two numbers") },
  "count" => lambda do |id, n|
    say(method: "stream.start", params: [id])
    # During a request, the only input that can come is stream.cancel.
    n.times { |i| IO.select([$stdin], nil, nil, 0) ? break : say(method: "stream.item", params: [id, i]) }
    nil
  end,
}

$stdin.set_encoding("UTF-8").each_line do |line|
  id, method, params = JSON.parse(line).values_at("id", "method", "params") unless line.strip.empty?
  say(id: id, result: METHODS.fetch(method).call(id, *params)) if id
rescue StandardError => e
  say(id: id, error: { code: e.is_a?(ArgumentError) ? -32602 : -32000, message: e.message })
end
