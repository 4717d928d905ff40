# Imports 120,000 rows, of which one in 3,000 has a title that fails validation.
# Usage: ruby import.rb problem|healthy [STACKPROF_DUMP]
# problem: nested quantifiers, which take exponential time to reject a title. The
#          back-reference keeps the memoization of Ruby 3.2 and later from helping.
# healthy: a pattern that accepts the same titles without ambiguity.
require 'cgi/escape'

class Importer
  QUOTED_TITLE = {
    'problem' => /\A(["'])(\w+ ?)+\1\z/,
    'healthy' => /\A(["'])\w+(?: \w+)* ?\1\z/
  }.fetch(ARGV.fetch(0))

  def import(lines)
    lines.count do |line|
      id, title, cents, tags = line.split(';')
      valid_title?(title) && render(Integer(id), title, Integer(cents), tags)
    end
  end

  private

  def valid_title?(title)
    QUOTED_TITLE.match?(title)
  end

  def render(id, title, cents, tags)
    slug = title.downcase.delete('"').tr(' ', '-')
    format('<li id="%d-%s" class="%s">%s %.2f</li>', id, slug, tags.tr(',', ' '), CGI.escapeHTML(title), cents / 100.0)
  end
end

lines = Array.new(120_000) do |id|
  title = (id % 3000).zero? ? '"Slow roasted tomato and basil!"' : %("Tomato soup #{id}")
  "#{id};#{title};#{id * 7919 % 10_000};soup,quick,t#{id % 7}"
end
import = -> { puts "#{Importer.new.import(lines)} imported" }

if ARGV[1]
  require 'stackprof'
  StackProf.run(mode: :wall, interval: 1000, raw: true, out: ARGV[1], &import)
else
  import.call
end
