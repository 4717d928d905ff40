# A page that reads 200 records, each through a connection pool that must notice a fork.
# problem: the pool compares Process.pid on every checkout.
# healthy: a Process._fork hook resets the pool in the child.
module Pool
  def self.reset
    @pid = Process.pid
    @connection = Hash.new { |records, id| records[id] = "product #{id}" }
  end

  if ENV.fetch('VARIANT') == 'problem'
    def self.checkout
      reset unless @pid == Process.pid
      @connection
    end
  else
    def self.checkout = @connection

    Process.singleton_class.prepend(Module.new do
      def _fork = super.tap { |pid| Pool.reset if pid.zero? }
    end)
  end

  reset
end

run(lambda do |_env|
  body = Array.new(200) { |id| "<li>#{Pool.checkout[id]}</li>" }.join
  [200, { 'Content-Type' => 'text/html', 'Content-Length' => body.bytesize.to_s }, [body]]
end)
