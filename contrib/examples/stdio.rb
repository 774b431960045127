# mwpool serve --stdio 'echo,add=ruby stdio.rb'
require "json"
$stdout.sync = true # or Ruby would hold the answers back

module Methods
  def self.echo(value) = value

  def self.add(a, b)
    raise "add takes two numbers" unless [a, b].all?(Numeric)
    a + b
  end
end

$stdin.set_encoding("UTF-8").each_line do |line|
  id, method, params = JSON.parse(line).values_at("id", "method", "params")
  result = Methods.public_send(method, *params)
  puts JSON.generate({ jsonrpc: "2.0", id: id, result: result })
rescue StandardError => e
  puts JSON.generate({ jsonrpc: "2.0", id: id, error: { code: -32000, message: e.message } })
end
