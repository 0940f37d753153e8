// Known work for the sampler: templates, a lambda, a virtual call and an exception, in a thread.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace shop {

volatile unsigned long sink;

struct Job {
  virtual void run() = 0;
};

struct Sort : Job {
  __attribute__((noinline)) void run() override {
    std::vector<long> numbers(5000);
    for (size_t at = 0; at < numbers.size(); at++) numbers[at] = at * 7919 % 5003;
    std::sort(numbers.begin(), numbers.end(), [](long a, long b) { return a > b; });
    sink = numbers[7];
  }
};

namespace {
__attribute__((noinline)) void planted_index() {
  std::map<std::string, int> index;
  for (int at = 0; at < 1000; at++) index[std::to_string(at * 7919)] = at;
  if (index.size() > sink % 2) throw std::length_error("full");
}
}  // namespace

void planted_work(Job &job, double seconds) {
  auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (std::chrono::steady_clock::now() < end) {
    job.run();
    try {
      planted_index();
    } catch (const std::exception &) {
    }
  }
}

}  // namespace shop

int main(int, char **arguments) {
  shop::Sort job;
  std::thread([&] { shop::planted_work(job, std::stod(arguments[1])); }).join();
  std::printf("used %f\n", double(std::clock()) / CLOCKS_PER_SEC);
}
